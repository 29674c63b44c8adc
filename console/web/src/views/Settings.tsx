import { useState } from "preact/hooks";
import type { Setting } from "../api";
import { Card, Heading, LoadProblem, Problem } from "../components/Parts";
import { SettingRow } from "../components/SettingRow";
import { useAction, useResource } from "../hooks";
import { isPriority, sizesCache } from "./Cache";

const GROUPS = [
  "Durability and storage",
  "Access",
  "Cache",
  "Clients and commands",
  "Priorities by structure",
  "Fixed",
] as const;

function group(setting: Setting): (typeof GROUPS)[number] {
  if (setting.kind === "fixed") return "Fixed";
  if (sizesCache(setting)) return "Cache";
  if (isPriority(setting)) return "Priorities by structure";
  if (/^(appendfsync|l0-|log-)/.test(setting.name)) return "Durability and storage";
  return setting.stored_at_once || /^(console-)?port$/.test(setting.name) ? "Access" : "Clients and commands";
}

export function SettingsView() {
  const { data, error, reload } = useResource<{ settings: Setting[] }>("/api/settings", 5000);
  const [filter, setFilter] = useState("");
  const [status, setStatus] = useState("");
  const save = useAction(() => setStatus("Saved on the volume."));
  const changed = ({ name, stored_at_once }: Setting) => {
    setStatus(stored_at_once ? `Applied and saved ${name}.` : "Applied, but not yet saved.");
    reload();
  };
  const shown = data?.settings.filter(({ name, help }) =>
    `${name} ${help}`.toLowerCase().includes(filter.toLowerCase()),
  );
  return (
    <>
      <Heading title="Settings" lead="A change applies at once. Save to keep it after a restart." />
      <div class="toolbar">
        <input
          type="search"
          aria-label="Find a setting"
          placeholder="Find a setting"
          value={filter}
          onInput={(event) => setFilter(event.currentTarget.value)}
        />
        <span role="status">{status}</span>
        <button class="primary" disabled={save.busy} onClick={() => save.run("POST", "/api/settings/save")}>
          Save to volume
        </button>
      </div>
      <Problem text={save.error} />
      <LoadProblem error={error} />
      {shown?.length === 0 && <p class="placeholder">No setting matches.</p>}
      {GROUPS.map((title) => {
        const members = shown?.filter((setting) => group(setting) === title) ?? [];
        return (
          members.length > 0 && (
            <Card key={title} title={title}>
              {members.map((setting) => (
                <SettingRow key={setting.name} setting={setting} changed={() => changed(setting)} />
              ))}
            </Card>
          )
        );
      })}
    </>
  );
}
