// The JSON API, as docs/console.md describes it. Keys, prefixes and values travel as escaped text.

export interface Warning {
  id: string;
  level: "notice" | "warning" | "critical";
  title: string;
  text: string;
}

export interface Session {
  user: string;
  logged_in: boolean;
  script_busy: boolean;
  in_cluster: boolean;
}

export interface Stats {
  info: Record<string, number | string | undefined>;
  warnings: Warning[];
  space: { taken_bytes: number; room_bytes: number };
}

export const SERIES = [
  "operations",
  "latency_p50_us",
  "latency_p99_us",
  "latency_p999_us",
  "hit_rate",
  "faults",
  "read_bytes",
  "written_bytes",
  "queue_depth",
] as const;

export type SeriesName = (typeof SERIES)[number];
export type History = { time: number[] } & Record<SeriesName, (number | null)[]>;

export interface Holding {
  priority: number;
  class: string;
  rule: string | null;
  bytes: number;
}

export interface Rule {
  prefix: string;
  priority: number;
  bytes: number;
  hits: number;
  misses: number;
}

export interface Cache {
  size_bytes: number;
  used_bytes: number;
  dirty_bytes: number;
  holdings: Holding[];
  rules: Rule[];
}

export interface Snapshot {
  name: string;
  created: number;
  held_bytes: number;
}

export interface Storage {
  volume_bytes: number;
  used_bytes: number;
  log_bytes: number;
  garbage_bytes: number;
  collected_segments: number;
  spills: number;
  commits: number;
  write_amplification: number | null;
  levels: { level: number; records: number; bytes: number }[];
  device: {
    driver: string;
    serial: string;
    read_bytes: number;
    written_bytes: number;
    flushes: number;
    queue_depth_peak: number;
    read_errors: number;
    write_errors: number;
    checksum_errors: number;
    resets: number;
  };
  damage: { blocks: number; healed_blocks: number; scrub_percent: number | null; scrubbed: number | null };
  snapshots: Snapshot[];
}

export interface Replication {
  role: "primary" | "replica";
  primary: {
    address: string;
    state: "up" | "silent" | "syncing" | "stuck" | "down";
    synced_bytes: number;
    silent_seconds: number;
    error: string | null;
  } | null;
  replicas: { address: string; lag_bytes: number | null; silent_seconds: number }[];
}

export interface ClusterNode {
  id: string;
  is_this: boolean;
  address: string | null;
  hostname: string;
  role: "primary" | "replica";
  health: "online" | "loading" | "fail";
  lag_bytes: number | null;
}

export interface Shard {
  /** Each range's first and last slot. */
  slots: [number, number][];
  nodes: ClusterNode[];
}

export interface Cluster {
  is_up: boolean;
  shards: Shard[];
}

export interface KeySummary {
  key: string;
  cut: false;
  type: string;
  length: number;
  ttl_ms: number | null;
}

/** The start of a key that is too long to list. It stands for all that start alike. */
export interface CutKey {
  key: string;
  cut: true;
}

export interface KeyPage {
  keys: (KeySummary | CutKey)[];
  next: string | null;
}

export interface KeyDetail extends KeySummary {
  bytes: number | null;
  columns: string[];
  rows: string[][];
  partial: boolean;
}

export interface Setting {
  name: string;
  value: string;
  default: string;
  help: string;
  kind: "choice" | "integer" | "size" | "text" | "fixed";
  choices?: string[];
  min?: number;
  max?: number;
  boot_only: boolean;
  stored_at_once: boolean;
  secret: boolean;
  is_default: boolean;
  standing: "saved" | "unsaved" | "given" | "overridden";
}

export type Client = Record<string, string | undefined>;

export interface ClientPage {
  total: number;
  matching: number;
  clients: Client[];
  next: string | null;
}

export interface SlowCommand {
  id: number;
  time: number;
  duration_us: number;
  command: string[];
  client: string;
}

export interface LogLine {
  uptime_ms: number;
  text: string;
}

/** A status of 0 means that nothing answered. */
export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
    /** The wait for an answer ran out, so the appliance may just be slow at this request. */
    readonly isLate = false,
  ) {
    super(message);
  }
}

const READ_TIMEOUT_MS = 8_000;
const WRITE_TIMEOUT_MS = 15_000;
const LONG_WRITE_TIMEOUT_MS = 120_000;
/** Changes that take as long as the volume's work does. */
const LONG_WRITES = /^\/api\/(snapshots|repair|backup)/;

function timeoutMs(method: string, path: string): number {
  if (method === "GET") return READ_TIMEOUT_MS;
  return LONG_WRITES.test(path) ? LONG_WRITE_TIMEOUT_MS : WRITE_TIMEOUT_MS;
}

export async function request<T>(method: string, path: string, body?: object): Promise<T> {
  let response: Response;
  let answer: unknown;
  try {
    response = await fetch(path, {
      method,
      signal: AbortSignal.timeout(timeoutMs(method, path)),
      ...(body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } }),
    });
    answer = await response.json();
  } catch (error) {
    const isLate = error instanceof DOMException && error.name === "TimeoutError";
    throw new ApiError(0, `The appliance did not answer${isLate ? " in time" : ""}.`, isLate);
  }
  if (!response.ok) throw new ApiError(response.status, (answer as { error: string }).error);
  return answer as T;
}

/** Leaves out what is undefined. */
export function withQuery(path: string, query: Record<string, string | number | undefined>): string {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    value === undefined ? [] : [`${name}=${encodeURIComponent(value)}`],
  );
  return `${path}?${pairs.join("&")}`;
}

export function figure(stats: Stats, name: string): number {
  return Number(stats.info[name] ?? 0);
}
