// The priorities of index nodes and leaves, as a grid with a column for each level.

import type { Setting } from "../api";
import { Problem } from "../components/Parts";
import { useAction } from "../hooks";

const ROWS = [
  { kind: "index", title: "Index" },
  { kind: "leaf", title: "Leaves" },
];

export const isLevelPriority = ({ name }: Setting): boolean => /^priority-(index|leaf)-\d$/.test(name);

export function LevelPriorities({ settings, changed }: { settings: Setting[]; changed: () => void }) {
  const action = useAction(changed);
  const ofKind = (kind: string) => settings.filter(({ name }) => name.startsWith(`priority-${kind}-`));
  return (
    <>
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
              {ofKind(kind).map(({ name, value, help, min, max }) => (
                <td key={name}>
                  <input
                    type="number"
                    aria-label={help}
                    required
                    min={min}
                    max={max}
                    defaultValue={value}
                    onChange={({ currentTarget: field }) => {
                      if (field.reportValidity()) action.run("PUT", "/api/settings", { name, value: field.value });
                    }}
                  />
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      <Problem text={action.error} />
    </>
  );
}
