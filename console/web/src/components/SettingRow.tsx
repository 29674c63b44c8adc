import { useState } from "preact/hooks";
import type { Setting } from "../api";
import { submitting, useAction } from "../hooks";
import { useConfirm } from "./Confirm";
import { Problem } from "./Parts";

/** A size in the largest of Redis's units that divides it. */
function readable(setting: Setting, text: string): string {
  const size = Number(text);
  const unit = ["gb", "mb", "kb"].findIndex((_, index) => size % 1024 ** (3 - index) === 0);
  if (setting.kind !== "size" || size === 0 || unit < 0) return text;
  return `${size / 1024 ** (3 - unit)}${"gmk".charAt(unit)}b`;
}

/** Help text marks code with backticks. */
function Help({ text }: { text: string }) {
  return <>{text.split("`").map((part, index) => (index % 2 === 1 ? <code key={index}>{part}</code> : part))}</>;
}

/** What the operator should hear before a change that weakens the appliance. */
function risk(name: string, value: string): string | undefined {
  if (name === "appendfsync" && value !== "always") return "A power cut may then lose writes that were acknowledged.";
  if (name === "requirepass") return "Clients and this console will need the new password, if any, to log in.";
  if (name === "protected-mode" && value === "no") return "With no password, anyone on the network can then get in.";
  return undefined;
}

export function SettingRow({ setting, changed, terse }: { setting: Setting; changed: () => void; terse?: boolean }) {
  const { name, kind } = setting;
  const [draft, setDraft] = useState<string>();
  const action = useAction(changed);
  const [dialog, ask] = useConfirm();
  const current = readable(setting, setting.value);
  const value = draft ?? current;
  const edited = draft !== undefined && (draft !== current || setting.secret);
  const apply = () => {
    const act = () => action.run("PUT", "/api/settings", { name, value }, () => setDraft(undefined));
    const text = risk(name, value);
    if (text === undefined) act();
    else ask({ title: `Change ${name}?`, text, verb: "Change", act });
  };
  const control = {
    id: `setting-${name}`,
    value,
    disabled: setting.boot_only || kind === "fixed",
    "aria-describedby": terse ? undefined : `help-${name}`,
    "aria-invalid": edited && action.error !== undefined,
    onInput: (event: { currentTarget: { value: string } }) => setDraft(event.currentTarget.value),
  };
  return (
    <>
      <form class="setting" onSubmit={submitting(apply)}>
        <div>
          <label for={control.id} title={terse ? setting.help : undefined}>
            {name}
          </label>
          {setting.boot_only && <span class="badge">set at boot</span>}
          {setting.stored_at_once && <span class="badge">saved at once</span>}
          {!setting.is_default && !setting.secret && (
            <span class="badge accent">default {readable(setting, setting.default) || "empty"}</span>
          )}
          {!terse && (
            <p id={`help-${name}`}>
              <Help text={setting.help} />
            </p>
          )}
        </div>
        <div class="control">
          {kind === "choice" ? (
            <select {...control}>
              {setting.choices?.map((choice) => (
                <option key={choice}>{choice}</option>
              ))}
            </select>
          ) : kind === "integer" ? (
            <input {...control} type="number" min={setting.min} max={setting.max} required />
          ) : setting.secret ? (
            <input
              {...control}
              type="password"
              autocomplete="new-password"
              placeholder={setting.is_default ? "not set" : "set, and hidden"}
            />
          ) : (
            <input {...control} type="text" spellcheck={false} autocomplete="off" required={kind === "size"} />
          )}
          {edited ? (
            <button class="primary" disabled={action.busy}>
              Apply
            </button>
          ) : (
            setting.secret &&
            !setting.is_default && (
              <button type="button" onClick={() => setDraft("")}>
                Clear
              </button>
            )
          )}
        </div>
        {edited && <Problem text={action.error} />}
      </form>
      {dialog}
    </>
  );
}
