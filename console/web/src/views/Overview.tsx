import { useState } from "preact/hooks";
import { figure, type History, request, SERIES, type Stats, withQuery } from "../api";
import { Chart, type ChartSpec } from "../components/Chart";
import { Heading, LoadProblem, Meter, Notice, Tile } from "../components/Parts";
import { bytes, count, exact, micros, percent } from "../format";
import { useRepeat } from "../hooks";
import type { ViewProps } from "./props";
import { VolumeTile } from "./VolumeTile";

const LEAD = "What the appliance is doing now.";
const HISTORY_SECONDS = 900;
const SPANS_MINUTES = [1, 5, 15];

const CHARTS: ChartSpec[] = [
  {
    title: "Operations",
    lines: [{ series: "operations", label: "commands a second", colour: "--teal" }],
    format: count,
    floor: 10,
  },
  {
    title: "Latency",
    lines: [
      { series: "latency_p50_us", label: "p50", colour: "--teal" },
      { series: "latency_p99_us", label: "p99", colour: "--blue" },
      { series: "latency_p999_us", label: "p99.9", colour: "--violet" },
    ],
    format: micros,
    floor: 100,
  },
  {
    title: "Hit rate",
    lines: [{ series: "hit_rate", label: "served from memory", colour: "--green" }],
    format: percent,
    floor: 1,
  },
  {
    title: "Page faults",
    lines: [{ series: "faults", label: "a second, each a wait for the device", colour: "--gold" }],
    format: count,
    floor: 10,
  },
  {
    title: "Device throughput",
    lines: [
      { series: "read_bytes", label: "read", colour: "--blue" },
      { series: "written_bytes", label: "written", colour: "--violet" },
    ],
    format: bytes,
    unit: "/s",
    floor: 1 << 20,
    binary: true,
  },
  {
    title: "Queue depth",
    lines: [{ series: "queue_depth", label: "requests at the device", colour: "--blue" }],
    format: count,
    floor: 4,
    binary: true,
  },
];

const NO_HISTORY = Object.fromEntries(["time", ...SERIES].map((name) => [name, []])) as unknown as History;

function extend(history: History, news: History): History {
  const longer = { ...history, time: [...history.time, ...news.time].slice(-HISTORY_SECONDS) };
  for (const name of SERIES) longer[name] = [...history[name], ...news[name]].slice(-HISTORY_SECONDS);
  return longer;
}

function Charts({ spanSeconds }: { spanSeconds: number }) {
  const [history, setHistory] = useState(NO_HISTORY);
  const load = async (isStale: () => boolean) => {
    const path = withQuery("/api/history", { after: history.time.at(-1) ?? 0 });
    // The page as a whole says when the appliance is away.
    const news = await request<History>("GET", path).catch(() => NO_HISTORY);
    if (!isStale() && news.time.length > 0) setHistory(extend(history, news));
  };
  useRepeat(load, 1000, "");
  return (
    <div class="charts">
      {CHARTS.map((spec) => (
        <Chart key={spec.title} spec={spec} history={history} spanSeconds={spanSeconds} />
      ))}
    </div>
  );
}

function CacheTile({ stats }: { stats: Stats }) {
  const [used, size] = [figure(stats, "cache_used_bytes"), figure(stats, "cache_size_bytes")];
  const share = size > 0 ? used / size : 0;
  return (
    <Tile title="Cache" value={bytes(used)}>
      <Meter share={share} />
      <p class="label">
        {percent(Math.min(share, 1))} of {bytes(size)}
      </p>
    </Tile>
  );
}

function Figures({ stats }: { stats: Stats }) {
  const uptimeMinutes = figure(stats, "uptime_in_seconds") / 60;
  const [minutes, setMinutes] = useState(SPANS_MINUTES.find((span) => span > uptimeMinutes) ?? 15);
  // The shell shows the critical ones, on every view.
  const warnings = stats.warnings.filter(({ level }) => level !== "critical");
  return (
    <>
      <Heading title="Overview" lead={LEAD}>
        <div class="segments" role="group" aria-label="Time span">
          {SPANS_MINUTES.map((span) => (
            <button key={span} aria-pressed={span === minutes} onClick={() => setMinutes(span)}>
              {span} min
            </button>
          ))}
        </div>
      </Heading>
      <div class="notices">
        {stats.warnings.every(({ level }) => level === "notice") && (
          <Notice level="good" title="All is well">
            The volume has room, takes writes, and has had no errors.
          </Notice>
        )}
        {warnings.map(({ id, level, title, text }) => (
          <Notice key={id} level={level} title={title}>
            {text}
          </Notice>
        ))}
      </div>
      <div class="tiles">
        <VolumeTile stats={stats} />
        <CacheTile stats={stats} />
        <Tile title="Keys" value={exact(figure(stats, "keys"))}>
          <p class="label">{exact(figure(stats, "keys_expiring"))} with an expiry</p>
          {stats.info.maxmemory_policy !== "noeviction" && (
            <p class="label">
              {exact(figure(stats, "evicted_keys"))} evicted to stay within {bytes(figure(stats, "data_limit_bytes"))}
            </p>
          )}
        </Tile>
        <Tile title="Clients" value={exact(figure(stats, "connected_clients"))}>
          <p class="label">of at most {exact(figure(stats, "maxclients"))}</p>
        </Tile>
      </div>
      {/* A restarted appliance has a new history. */}
      <Charts key={stats.info.run_id} spanSeconds={minutes * 60} />
    </>
  );
}

export function Overview({ stats }: ViewProps) {
  return (
    <>
      {stats.data ? <Figures stats={stats.data} /> : <Heading title="Overview" lead={LEAD} />}
      <LoadProblem error={stats.error} />
    </>
  );
}
