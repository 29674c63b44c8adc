import { useState } from "preact/hooks";
import { useAction } from "../action";
import type { Setting } from "../api";
import { Card, Heading, LoadProblem } from "../components/Parts";
import { SettingRow } from "../components/SettingRow";
import { isPriority, isUnsaved, type Settings, sizesCache, useSettings } from "../settings";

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

interface StatusProps {
  settings: Settings;
  /** What the last save stored. */
  saved?: string[];
}

/** The appliance says what is saved, so this holds after a visit elsewhere, and for changes made by other clients. */
function Status({ settings: { all = [], draft }, saved }: StatusProps) {
  const list = (title: string, tone: string, wanted: (setting: Setting) => boolean) => {
    const names = all.filter(wanted).map(({ name }) => name);
    return (
      names.length > 0 && (
        <span>
          <strong class={tone}>{title}:</strong> {names.join(", ")}.{" "}
        </span>
      )
    );
  };
  const isKept = ({ name, standing }: Setting) => saved?.includes(name) === true && standing !== "unsaved";
  const isLeftToBoot = ({ standing, boot_only }: Setting) => saved !== undefined && standing === "given" && !boot_only;
  return (
    <p role="status">
      {list("Edited, but not applied", "caution", (setting) => draft(setting) !== undefined)}
      {list("Applied, but not yet saved", "caution", isUnsaved)}
      {saved?.length === 0 && <span>There was nothing new to save. </span>}
      {list("Saved on the volume", "good", isKept)}
      {list("Not saved, but given at boot", "", isLeftToBoot)}
      {list("At a restart the command line overrides", "caution", ({ standing }) => standing === "overridden")}
    </p>
  );
}

export function SettingsView() {
  const settings = useSettings();
  const [filter, setFilter] = useState("");
  // What the last save stored, until something else is applied.
  const [saved, setSaved] = useState<string[]>();
  const action = useAction({ failure: "Could not save the settings", done: settings.reload });
  const save = () => {
    setSaved(undefined);
    action.run("POST", "/api/settings/save", {}, (reply) => setSaved((reply as { saved: string[] }).saved));
  };
  const shown = settings.all?.filter(({ name, help }) =>
    `${name} ${help}`.toLowerCase().includes(filter.toLowerCase()),
  );
  return (
    <>
      <Heading title="Settings" lead="A change applies at once. Save to keep it after a restart." />
      {shown && (
        <div class="toolbar">
          <input
            type="search"
            aria-label="Find a setting"
            placeholder="Find a setting"
            value={filter}
            onInput={(event) => setFilter(event.currentTarget.value)}
          />
          <button class="primary" disabled={action.busy} onClick={save}>
            Save to volume
          </button>
          <Status settings={settings} saved={saved} />
        </div>
      )}
      <LoadProblem error={settings.error} />
      {shown?.length === 0 && <p class="placeholder">No setting matches.</p>}
      {GROUPS.map((title) => {
        const members = shown?.filter((setting) => group(setting) === title) ?? [];
        return (
          members.length > 0 && (
            <Card key={title} title={title}>
              {members.map((setting) => (
                <SettingRow
                  key={setting.name}
                  setting={setting}
                  settings={settings}
                  applied={() => setSaved(undefined)}
                />
              ))}
            </Card>
          )
        );
      })}
    </>
  );
}
