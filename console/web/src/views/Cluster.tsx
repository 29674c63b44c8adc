import type { Cluster, ClusterNode, Shard } from "../api";
import { Card, Heading, LoadProblem, Meter, Tile } from "../components/Parts";
import { type Column, Table } from "../components/Table";
import { bytes, exact, plural } from "../format";
import { useResource } from "../hooks";

const SLOTS = 16384;
const RANGES_SHOWN = 6;
const HEALTH = { online: ["good", "Online"], loading: ["caution", "Syncing"], fail: ["bad", "Failed"] } as const;

const slotCount = ({ slots }: Shard): number => slots.reduce((sum, [first, last]) => sum + last - first + 1, 0);

function title({ slots }: Shard): string {
  if (slots.length === 0) return "No slots";
  const ranges = slots.slice(0, RANGES_SHOWN).map(([first, last]) => (first === last ? first : `${first}–${last}`));
  const more = slots.length > RANGES_SHOWN ? ` and ${exact(slots.length - RANGES_SHOWN)} more` : "";
  return `Slots ${ranges.join(", ")}${more}`;
}

const COLUMNS: Column<ClusterNode>[] = [
  {
    title: "Node",
    kind: "grow clip",
    cell: ({ address, hostname, is_this }) => (
      <span>
        <code>{address}</code> {hostname} {is_this && <span class="badge accent">This one</span>}
      </span>
    ),
  },
  { title: "Id", kind: "minor", cell: ({ id }) => <code title={id}>{id.slice(0, 8)}</code> },
  { title: "Role", kind: "minor", cell: ({ role }) => (role === "primary" ? "Primary" : "Replica") },
  { title: "Lag", kind: "number minor", cell: ({ lag_bytes }) => (lag_bytes === null ? "–" : bytes(lag_bytes)) },
  { title: "Health", cell: ({ health }) => <span class={`badge ${HEALTH[health][0]}`}>{HEALTH[health][1]}</span> },
];

export function ClusterView() {
  const { data, error } = useResource<Cluster>("/api/cluster", 2000);
  const shards = [...(data?.shards ?? [])].sort((a, b) => (a.slots[0]?.[0] ?? SLOTS) - (b.slots[0]?.[0] ?? SLOTS));
  const nodes = shards.flatMap((shard) => shard.nodes);
  const served = shards.reduce((sum, shard) => sum + (shard.nodes[0]?.health === "fail" ? 0 : slotCount(shard)), 0);
  return (
    <>
      <Heading title="Cluster" lead="As this node sees it. Other shards’ lag is as old as their last gossip." />
      <LoadProblem error={error} />
      {data && (
        <div class="tiles">
          <Tile title="State" value={data.is_up ? "Up" : "Down"} />
          <Tile title="Slots served" value={exact(served)}>
            <Meter share={served / SLOTS} />
          </Tile>
          <Tile title="Nodes" value={exact(nodes.length)} />
          <Tile title="Failed nodes" value={exact(nodes.filter(({ health }) => health === "fail").length)} />
        </div>
      )}
      {shards.map((shard) => (
        <Card key={shard.nodes[0]?.id} title={title(shard)} aside={plural(slotCount(shard), "slot")}>
          <Table columns={COLUMNS} rows={shard.nodes} id={({ id }) => id} empty="No node." />
        </Card>
      ))}
    </>
  );
}
