// The frame around the views, and what must be seen on every one of them.

import type { FunctionComponent } from "preact";
import { useContext, useEffect } from "preact/hooks";
import { useAction } from "./action";
import { figure, type Session, type Stats } from "./api";
import { Boundary } from "./components/Failures";
import { Icon, type IconName } from "./components/Icon";
import { Notice } from "./components/Parts";
import { duration, sentence } from "./format";
import { type Resource, useHash, useResource } from "./hooks";
import { ThemeContext } from "./theme";
import { BusyScript } from "./views/BusyScript";
import { CacheView } from "./views/Cache";
import { ClientsView } from "./views/Clients";
import { ClusterView } from "./views/Cluster";
import { KeysView } from "./views/Keys";
import { LogsView } from "./views/Logs";
import { Overview } from "./views/Overview";
import type { ViewProps } from "./views/props";
import { SettingsView } from "./views/Settings";
import { StorageView } from "./views/Storage";

interface Page {
  id: IconName;
  title: string;
  View: FunctionComponent<ViewProps>;
}

const PAGES: [Page, ...Page[]] = [
  { id: "overview", title: "Overview", View: Overview },
  { id: "cache", title: "Cache", View: CacheView },
  { id: "storage", title: "Storage", View: StorageView },
  { id: "cluster", title: "Cluster", View: ClusterView },
  { id: "keys", title: "Keys", View: KeysView },
  { id: "clients", title: "Clients", View: ClientsView },
  { id: "logs", title: "Logs", View: LogsView },
  { id: "settings", title: "Settings", View: SettingsView },
];

function Pulse({ session, stats }: { session: Resource<Session>; stats?: Stats }) {
  if (session.error) return <span class="pulse down">{session.error.status === 0 ? "Unreachable" : "Refusing"}</span>;
  if (session.data?.script_busy) return <span class="pulse down">Busy</span>;
  const isCritical = stats?.warnings.some(({ level }) => level === "critical");
  const text = stats ? `Up ${duration(figure(stats, "uptime_in_seconds"))}` : session.data && "Connected";
  return <span class={isCritical ? "pulse down" : "pulse"}>{text}</span>;
}

function Alarms({ session, stats }: { session: Resource<Session>; stats?: Stats }) {
  const { data, error } = session;
  if (error) {
    const isAway = error.status === 0;
    return (
      <div class="pinned">
        <Notice level="critical" title={isAway ? "The appliance is unreachable" : "The console has been refused"}>
          {isAway ? "It is not answering." : sentence(error.message)} This page keeps trying
          {data ? ", and what it shows meanwhile is out of date." : "."}
        </Notice>
      </div>
    );
  }
  // The session tells of a busy script, also to a user who may not see the warnings.
  const critical = stats?.warnings.filter(({ id, level }) => level === "critical" && id !== "script-busy");
  return (
    <>
      {data?.script_busy && (
        <div class="pinned">
          <BusyScript killed={session.reload} />
        </div>
      )}
      {critical?.map(({ id, level, title, text }) => (
        <Notice key={id} level={level} title={title}>
          {text}
        </Notice>
      ))}
    </>
  );
}

export function Shell({ session, toggleTheme }: { session: Resource<Session>; toggleTheme: () => void }) {
  const stats = useResource<Stats>("/api/stats", 1000);
  const logout = useAction({ failure: "Could not log out", done: session.reload });
  const otherTheme = useContext(ThemeContext) === "dark" ? "light" : "dark";
  const hash = useHash();
  const pages = PAGES.filter(({ id }) => id !== "cluster" || session.data?.in_cluster);
  const page = pages.find(({ id }) => id === hash) ?? PAGES[0];
  useEffect(() => {
    document.title = `${page.title} · Pavo`;
  }, [page]);
  const hasUnsaved = stats.data?.warnings.some(({ id }) => id === "unsaved-settings");
  return (
    <div class="shell">
      <header class="rail">
        <a class="brand" href="#overview">
          <img src="/icon.svg" alt="" width="26" height="26" />
          Pavo
        </a>
        <nav aria-label="Views">
          {pages.map(({ id, title }) => (
            <a key={id} href={`#${id}`} aria-current={id === page.id ? "page" : undefined}>
              <Icon name={id} />
              {title}
              {id === "settings" && hasUnsaved && <i class="dot" role="img" aria-label="not saved" title="Not saved" />}
            </a>
          ))}
        </nav>
        <div class="rail-foot">
          <Pulse session={session} stats={stats.data} />
          <button class="icon" aria-label={`Use the ${otherTheme} theme`} title="Theme" onClick={toggleTheme}>
            <Icon name={otherTheme} />
          </button>
          {session.data?.logged_in && (
            <button
              class="icon"
              aria-label="Log out"
              title={`Log out ${session.data.user}`}
              onClick={() => logout.run("POST", "/api/logout")}
            >
              <Icon name="logout" />
            </button>
          )}
        </div>
      </header>
      <main>
        <Alarms session={session} stats={stats.data} />
        <div class={session.error ? "view stale" : "view"}>
          <Boundary key={page.id}>{session.data && <page.View session={session.data} stats={stats} />}</Boundary>
        </div>
      </main>
    </div>
  );
}
