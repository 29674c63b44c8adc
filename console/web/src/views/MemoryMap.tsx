// Who holds the cache, in the order in which they would lose it.

import type { Cache, Holding } from "../api";
import { Bytes, Card, Meter, Swatch } from "../components/Parts";
import { type Column, Table } from "../components/Table";
import { bytes, percent } from "../format";

const CELLS = 360;
const RULE_COLOURS = ["--gold", "--violet", "--green", "--rose", "--orange"];
const STRUCTURES: Record<string, { label: string; colour: string } | undefined> = {
  index: { label: "Index", colour: "--navy" },
  leaf: { label: "Leaves", colour: "--blue" },
  log: { label: "Log (values)", colour: "--teal" },
  long: { label: "Long keys", colour: "--muted" },
};

export function ruleColour(cache: Cache, prefix: string): string {
  const index = cache.rules.findIndex((rule) => rule.prefix === prefix);
  return `var(${RULE_COLOURS[index % RULE_COLOURS.length] ?? "--muted"})`;
}

interface Holder {
  label: string;
  isRule: boolean;
  priority: number;
  colour: string;
  bytes: number;
}

function describe(cache: Cache, { rule, class: kind, priority, bytes }: Holding): Holder {
  if (rule !== null) return { label: rule, isRule: true, priority, colour: ruleColour(cache, rule), bytes };
  const [name = "", level] = kind.split("-");
  const { label, colour } = STRUCTURES[name] ?? { label: "Other", colour: "--muted" };
  const suffix = Number(level) > 0 ? `, level ${Number(level)}` : "";
  return { label: label + suffix, isRule: false, priority, colour: `var(${colour})`, bytes };
}

const identity = ({ priority, isRule, label }: Holder): string => `${priority} ${String(isRule)} ${label}`;

function holders(cache: Cache): Holder[] {
  const merged = new Map<string, Holder>();
  for (const holder of cache.holdings.map((holding) => describe(cache, holding))) {
    merged.set(identity(holder), { ...holder, bytes: holder.bytes + (merged.get(identity(holder))?.bytes ?? 0) });
  }
  return [...merged.values()].sort((a, b) => a.priority - b.priority || a.label.localeCompare(b.label));
}

/** The holder of each cell. One that holds anything gets at least a cell. */
function cells(all: Holder[], sizeBytes: number): (Holder | undefined)[] {
  const filled: Holder[] = [];
  let total = 0;
  for (const holder of all) {
    total += holder.bytes;
    do filled.push(holder);
    while (filled.length < Math.round((total / sizeBytes) * CELLS));
  }
  return Array.from({ length: CELLS }, (_, index) => filled[index]);
}

export function MemoryMap({ cache }: { cache: Cache }) {
  const all = holders(cache);
  const held = all.reduce((sum, holder) => sum + holder.bytes, 0);
  const size = Math.max(cache.size_bytes, held, 1);
  const columns: Column<Holder>[] = [
    {
      title: "Holder",
      kind: "holder clip",
      cell: ({ colour, isRule, label }) => (
        <span class="named">
          <Swatch colour={colour} />
          {isRule ? <Bytes text={label} /> : label}
        </span>
      ),
    },
    { title: "Priority", kind: "number", cell: (holder) => holder.priority },
    {
      title: "Bar",
      hideTitle: true,
      kind: "wide",
      cell: (holder) => <Meter share={holder.bytes / size} colour={holder.colour} />,
    },
    { title: "Memory", kind: "number", cell: (holder) => bytes(holder.bytes) },
    { title: "Share", kind: "number", cell: (holder) => percent(holder.bytes / size) },
  ];
  return (
    <Card title="Who holds memory" aside={`${bytes(held)} of ${bytes(size)}`}>
      <div class="map" role="img" aria-label="The cache as squares, one colour for each row of the table below">
        {cells(all, size).map((holder, index) => (
          <i key={index} title={holder?.label ?? "Free"} style={{ background: holder?.colour }} />
        ))}
      </div>
      <div class="map-scale">
        <span>← Stays longest</span>
        <span class="wide">One square is {bytes(size / CELLS)}</span>
        <span>Evicted first →</span>
      </div>
      <Table columns={columns} rows={all} id={identity} empty="Nothing is cached yet." />
    </Card>
  );
}
