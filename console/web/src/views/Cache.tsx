import type { Cache, Setting } from "../api";
import { Card, Heading, LoadProblem } from "../components/Parts";
import { SettingRow } from "../components/SettingRow";
import { useResource } from "../hooks";
import { isLevelPriority, LevelPriorities } from "./LevelPriorities";
import { MemoryMap } from "./MemoryMap";
import { Rules } from "./Rules";

export const sizesCache = ({ name }: Setting): boolean => name === "cache-size" || name === "read-ahead";
export const isPriority = ({ name }: Setting): boolean => name.startsWith("priority-");

export function CacheView() {
  const cache = useResource<Cache>("/api/cache", 1000);
  const { data, reload } = useResource<{ settings: Setting[] }>("/api/settings", 5000);
  const settings = data?.settings ?? [];
  const rows = (wanted: (setting: Setting) => boolean) => (
    <div class="terse">
      {settings.filter(wanted).map((setting) => (
        <SettingRow key={setting.name} setting={setting} changed={reload} terse />
      ))}
    </div>
  );
  const saving = <a href="#settings">Save in Settings</a>;
  return (
    <>
      <Heading title="Cache" lead="See what is in memory, and decide what stays there." />
      <LoadProblem error={cache.error} />
      {cache.data && (
        <div class="columns cache">
          <div class="stack">
            <MemoryMap cache={cache.data} />
            <Card title="Size" aside={saving}>
              <p class="hint">A size of 0 takes all spare memory. Read-ahead is in reads for each client.</p>
              {rows(sizesCache)}
            </Card>
          </div>
          <div class="stack">
            <Rules cache={cache.data} changed={cache.reload} />
            <Card title="Priorities by structure" aside={saving}>
              <p class="hint">For pages that no rule covers.</p>
              <LevelPriorities settings={settings} changed={reload} />
              {rows((setting) => isPriority(setting) && !isLevelPriority(setting))}
            </Card>
          </div>
        </div>
      )}
    </>
  );
}
