import { useEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../action";
import { Problem } from "../components/Parts";
import { submitting } from "../hooks";

export function Login({ done }: { done: () => void }) {
  const [user, setUser] = useState("");
  const [password, setPassword] = useState("");
  const field = useRef<HTMLInputElement>(null);
  const login = useAction({ failure: "Could not log in", done, isForm: true });
  useEffect(() => field.current?.focus(), []);
  return (
    <main class="login">
      <form class="card" onSubmit={submitting(() => login.run("POST", "/api/login", { user, password }))}>
        <img src="/icon.svg" alt="" width="44" height="44" />
        <h1>Log in to Pavo</h1>
        <p>Use the Redis password. If you have set none, the appliance shows one on its screen and serial line.</p>
        <label for="user">User</label>
        <input
          id="user"
          placeholder="default"
          autocomplete="username"
          autocapitalize="off"
          spellcheck={false}
          value={user}
          onInput={(event) => setUser(event.currentTarget.value)}
        />
        <label for="password">Password</label>
        <input
          ref={field}
          id="password"
          type="password"
          autocomplete="current-password"
          required
          value={password}
          onInput={(event) => setPassword(event.currentTarget.value)}
        />
        <Problem text={login.refusal} />
        <button class="primary" disabled={login.busy}>
          Log in
        </button>
      </form>
    </main>
  );
}
