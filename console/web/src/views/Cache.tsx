import type { Cache, Setting } from "../api";
import { Card, Heading, LoadProblem } from "../components/Parts";
import { SettingRow } from "../components/SettingRow";
import { useResource } from "../hooks";
import { isPriority, isUnsaved, sizesCache, useSettings } from "../settings";
import { isLevelPriority, LevelPriorities } from "./LevelPriorities";
import { MemoryMap } from "./MemoryMap";
import { Rules } from "./Rules";

export function CacheView() {
  const cache = useResource<Cache>("/api/cache", 1000);
  const settings = useSettings();
  const rows = (wanted: (setting: Setting) => boolean) => (
    <div class="terse">
      {settings.all?.filter(wanted).map((setting) => (
        <SettingRow key={setting.name} setting={setting} settings={settings} terse />
      ))}
    </div>
  );
  const reminder = (wanted: (setting: Setting) => boolean) =>
    settings.all?.filter(wanted).some(isUnsaved) && (
      <span role="status">
        Not yet saved. <a href="#settings">Save in Settings</a>
      </span>
    );
  return (
    <>
      <Heading title="Cache" lead="See what is in memory, and decide what stays there." />
      <LoadProblem error={cache.error} />
      {cache.data && (
        <div class="columns cache">
          <div class="stack">
            <MemoryMap cache={cache.data} />
            <Card title="Size" aside={reminder(sizesCache)}>
              <p class="hint">A size of 0 takes all spare memory. Read-ahead is in reads for each client.</p>
              <LoadProblem error={settings.error} />
              {rows(sizesCache)}
            </Card>
          </div>
          <div class="stack">
            <Rules cache={cache.data} changed={cache.reload} />
            {settings.all && (
              <Card title="Priorities by structure" aside={reminder(isPriority)}>
                <p class="hint">For pages that no rule covers.</p>
                <LevelPriorities settings={settings} />
                {rows((setting) => isPriority(setting) && !isLevelPriority(setting))}
              </Card>
            )}
          </div>
        </div>
      )}
    </>
  );
}
