// The priorities of index nodes and leaves, as a grid with a column for each level.

import { useAction } from "../action";
import type { Setting } from "../api";
import type { Settings } from "../settings";

const ROWS = [
  { kind: "index", title: "Index" },
  { kind: "leaf", title: "Leaves" },
];

export const isLevelPriority = ({ name }: Setting): boolean => /^priority-(index|leaf)-\d$/.test(name);

/** It shows the value in force, except while it is being edited. Enter, or leaving it, applies the edit. */
function Field({ setting, settings }: { setting: Setting; settings: Settings }) {
  const { name, value, help, min, max } = setting;
  const action = useAction({ failure: `Could not change ${name}`, done: settings.reload });
  const draft = settings.draft(setting);
  const forget = () => settings.edit(setting, undefined);
  return (
    <input
      type="number"
      aria-label={help}
      class={draft === undefined ? undefined : "edited"}
      required
      min={min}
      max={max}
      value={draft ?? value}
      onInput={({ currentTarget: field }) => settings.edit(setting, field.value)}
      onChange={({ currentTarget: field }) => {
        if (field.reportValidity()) action.run("PUT", "/api/settings", { name, value: field.value }, forget);
      }}
    />
  );
}

export function LevelPriorities({ settings }: { settings: Settings }) {
  const ofKind = (kind: string) => settings.all?.filter(({ name }) => name.startsWith(`priority-${kind}-`)) ?? [];
  return (
    <table class="grid">
      <thead>
        <tr>
          <th scope="col">Level</th>
          {ofKind("index").map(({ name }) => (
            <th key={name} scope="col">
              {name.at(-1)}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {ROWS.map(({ kind, title }) => (
          <tr key={kind}>
            <th scope="row">{title}</th>
            {ofKind(kind).map((setting) => (
              <td key={setting.name}>
                <Field setting={setting} settings={settings} />
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
