import type { Session } from "./api";
import { ActionFailures } from "./components/Failures";
import { useResource } from "./hooks";
import { Shell } from "./Shell";
import { ThemeContext, useTheme } from "./theme";
import { Login } from "./views/Login";

export function App() {
  const [theme, toggleTheme] = useTheme();
  // Every user may ask for this, even while a script is busy, so it fails only if the appliance is away.
  const session = useResource<Session>("/api/session", 1000);
  return (
    <ThemeContext.Provider value={theme}>
      <ActionFailures>
        {session.error?.status === 401 ? (
          <Login done={session.reload} />
        ) : (
          <Shell session={session} toggleTheme={toggleTheme} />
        )}
      </ActionFailures>
    </ThemeContext.Provider>
  );
}
