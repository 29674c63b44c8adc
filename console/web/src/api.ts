// The JSON API, as docs/console.md describes it. Keys, prefixes and values travel as escaped text.

export interface Warning {
  id: string;
  level: "notice" | "warning" | "critical";
  title: string;
  text: string;
}

export interface Stats {
  info: Record<string, number | string | undefined>;
  warnings: Warning[];
  logged_in: boolean;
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
    link: "up" | "down" | "syncing";
    synced_bytes: number;
    silent_seconds: number;
    error: string | null;
  } | null;
  replicas: { address: string; lag_bytes: number | null; silent_seconds: number }[];
}

export interface KeySummary {
  key: string;
  cut: boolean;
  type: string;
  length: number;
  ttl_ms: number | null;
}

export interface KeyPage {
  keys: KeySummary[];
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
}

export type Client = Record<string, string | undefined>;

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
  ) {
    super(message);
  }
}

const READ_TIMEOUT_MS = 8_000;
const WRITE_TIMEOUT_MS = 120_000;

export async function request<T>(method: string, path: string, body?: object): Promise<T> {
  let response: Response;
  let answer: unknown;
  try {
    response = await fetch(path, {
      method,
      signal: AbortSignal.timeout(method === "GET" ? READ_TIMEOUT_MS : WRITE_TIMEOUT_MS),
      ...(body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } }),
    });
    answer = await response.json();
  } catch {
    throw new ApiError(0, "The appliance did not answer.");
  }
  if (!response.ok) throw new ApiError(response.status, (answer as { error: string }).error);
  return answer as T;
}

export function withQuery(path: string, query: Record<string, string | number>): string {
  const pairs = Object.entries(query).map(([name, value]) => `${name}=${encodeURIComponent(value)}`);
  return `${path}?${pairs.join("&")}`;
}

export function figure(stats: Stats, name: string): number {
  return Number(stats.info[name] ?? 0);
}
