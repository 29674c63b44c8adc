import { useAction } from "../action";
import type { Setting } from "../api";
import { plural } from "../format";
import { submitting } from "../hooks";
import { readable, type Settings } from "../settings";
import { readSize, writeSize } from "../sizes";
import { useConfirm } from "./Confirm";
import { Problem } from "./Parts";

const MIB = 1 << 20;

const STANDINGS: Partial<Record<Setting["standing"], { label: string; tone: string; meaning: string }>> = {
  unsaved: { label: "not saved", tone: "caution", meaning: "A restart would undo this change." },
  given: { label: "set at boot", tone: "", meaning: "It comes from the boot, and the volume does not have it." },
  overridden: {
    label: "the boot overrides it",
    tone: "caution",
    meaning: "A restart with the same command line brings back the value that is given there.",
  },
};

/** Help text is Markdown, with code in backticks and links into the manual, which the appliance does not serve. */
function Help({ text }: { text: string }) {
  const parts = text.replace(/\[([^\]]+)\]\([^)]+\)/g, "$1").split("`");
  return <>{parts.map((part, index) => (index % 2 === 1 ? <code key={index}>{part}</code> : part))}</>;
}

/** What the operator should hear before a change that weakens the appliance. */
function risk(name: string, value: string): string | undefined {
  if (name === "appendfsync" && value !== "always") return "A power cut may then lose writes that were acknowledged.";
  if (name === "requirepass") return "Clients and this console will need the new password, if any, to log in.";
  if (name === "protected-mode" && value === "no") return "With no password, anyone on the network can then get in.";
  if (name === "cache-size" && Number(value) > 0 && Number(value) < MIB) {
    return "With so small a cache, nearly every command will wait for the device.";
  }
  return undefined;
}

interface Props {
  setting: Setting;
  settings: Settings;
  applied?: () => void;
  terse?: boolean;
}

export function SettingRow({ setting, settings, applied, terse }: Props) {
  const { name, kind } = setting;
  const action = useAction({ failure: `Could not change ${name}`, done: settings.reload, isForm: true });
  const [dialog, ask] = useConfirm();
  const draft = settings.draft(setting);
  const value = draft ?? readable(setting, setting.value);
  const edited = draft !== undefined;
  const standing = STANDINGS[setting.standing];
  const changingTo = (value: string | number) => () =>
    action.run("PUT", "/api/settings", { name, value }, () => {
      settings.edit(setting, undefined);
      applied?.();
    });
  const apply = () => {
    // The appliance says what is wrong with a size that cannot be read.
    const size = kind === "size" ? readSize(value) : undefined;
    const act = changingTo(size ?? value);
    const text = risk(name, size === undefined ? value : String(size));
    if (size !== undefined && size > 0 && size < MIB && /^[\d.\s]+$/.test(value)) {
      const [literal, likely] = [plural(size, "byte"), Math.round(Number(value) * MIB)];
      const isAllowed = likely <= (setting.max ?? Infinity);
      ask({
        title: `Set ${name} to ${literal}?`,
        text: `A size with no unit is in bytes. ${text ?? ""}`,
        verb: `Use ${literal}`,
        act,
        instead: isAllowed ? { verb: `Use ${writeSize(likely)}`, act: changingTo(likely) } : undefined,
      });
    } else if (text === undefined) act();
    else ask({ title: `Change ${name}?`, text, verb: "Change", act });
  };
  const control = {
    id: `setting-${name}`,
    value,
    disabled: setting.boot_only || kind === "fixed",
    "aria-describedby": terse ? undefined : `help-${name}`,
    "aria-invalid": edited && action.refusal !== undefined,
    onInput: (event: { currentTarget: { value: string } }) => settings.edit(setting, event.currentTarget.value),
  };
  return (
    <>
      <form class="setting" onSubmit={submitting(apply)}>
        <div>
          <label for={control.id} title={terse ? setting.help : undefined}>
            {name}
          </label>
          {standing && (
            <span class={`badge ${standing.tone}`} title={standing.meaning}>
              {standing.label}
            </span>
          )}
          {setting.stored_at_once && !standing && <span class="badge">saved at once</span>}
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
              <button type="button" onClick={() => settings.edit(setting, "")}>
                Clear
              </button>
            )
          )}
        </div>
        {edited && <Problem text={action.refusal} />}
      </form>
      {dialog}
    </>
  );
}
