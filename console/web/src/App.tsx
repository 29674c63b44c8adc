import type { FunctionComponent } from "preact";
import { useEffect } from "preact/hooks";
import { figure, type Stats } from "./api";
import { Icon, type IconName } from "./components/Icon";
import { Notice } from "./components/Parts";
import { duration } from "./format";
import { useAction, useHash, useResource } from "./hooks";
import { ThemeContext, useTheme } from "./theme";
import { CacheView } from "./views/Cache";
import { ClientsView } from "./views/Clients";
import { KeysView } from "./views/Keys";
import { Login } from "./views/Login";
import { LogsView } from "./views/Logs";
import { Overview } from "./views/Overview";
import { SettingsView } from "./views/Settings";
import { StorageView } from "./views/Storage";

interface Page {
  id: IconName;
  title: string;
  View: FunctionComponent<{ stats: Stats }>;
}

const PAGES: [Page, ...Page[]] = [
  { id: "overview", title: "Overview", View: Overview },
  { id: "cache", title: "Cache", View: CacheView },
  { id: "storage", title: "Storage", View: StorageView },
  { id: "keys", title: "Keys", View: KeysView },
  { id: "clients", title: "Clients", View: ClientsView },
  { id: "logs", title: "Logs", View: LogsView },
  { id: "settings", title: "Settings", View: SettingsView },
];

export function App() {
  const [theme, toggleTheme] = useTheme();
  const { data: stats, error, reload } = useResource<Stats>("/api/stats", 1000);
  const logout = useAction(reload);
  const hash = useHash();
  const page = PAGES.find(({ id }) => id === hash) ?? PAGES[0];
  useEffect(() => {
    document.title = `${page.title} · Pavo`;
  }, [page]);

  if (error?.status === 401) return <Login done={reload} />;
  const otherTheme = theme === "dark" ? "light" : "dark";
  return (
    <ThemeContext.Provider value={theme}>
      <div class="shell">
        <header class="rail">
          <a class="brand" href="#overview">
            <img src="/icon.svg" alt="" width="26" height="26" />
            Pavo
          </a>
          <nav aria-label="Views">
            {PAGES.map(({ id, title }) => (
              <a key={id} href={`#${id}`} aria-current={id === page.id ? "page" : undefined}>
                <Icon name={id} />
                {title}
              </a>
            ))}
          </nav>
          <div class="rail-foot">
            <span class={error ? "pulse down" : "pulse"}>
              {error ? "Unreachable" : stats && `Up ${duration(figure(stats, "uptime_in_seconds"))}`}
            </span>
            <button class="icon" aria-label={`Use the ${otherTheme} theme`} title="Theme" onClick={toggleTheme}>
              <Icon name={otherTheme} />
            </button>
            {stats?.logged_in && (
              <button
                class="icon"
                aria-label="Log out"
                title="Log out"
                onClick={() => logout.run("POST", "/api/logout")}
              >
                <Icon name="logout" />
              </button>
            )}
          </div>
        </header>
        <main>
          {error && (
            <Notice level="critical" title="The appliance is unreachable">
              {error.status === 0 ? "It is not answering." : error.message} This page keeps trying
              {stats ? ", and what it shows meanwhile is out of date." : "."}
            </Notice>
          )}
          <div class={error ? "view stale" : "view"}>{stats && <page.View stats={stats} />}</div>
        </main>
      </div>
    </ThemeContext.Provider>
  );
}
