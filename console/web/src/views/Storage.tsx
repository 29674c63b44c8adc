import type { Storage } from "../api";
import { Card, Facts, Heading, LoadProblem, Meter, Tile } from "../components/Parts";
import { type Column, Table } from "../components/Table";
import { bytes, exact, plural } from "../format";
import { useResource } from "../hooks";
import { Copies } from "./Copies";
import { Damage } from "./Damage";
import type { ViewProps } from "./props";
import { Snapshots } from "./Snapshots";
import { VolumeTile } from "./VolumeTile";

function Levels({ storage }: { storage: Storage }) {
  const largest = Math.max(1, ...storage.levels.map((level) => level.bytes));
  const columns: Column<Storage["levels"][number]>[] = [
    { title: "Level", cell: ({ level }) => (level === 0 ? "L0, in memory" : `L${level}`) },
    {
      title: "Bar",
      hideTitle: true,
      kind: "grow",
      cell: (row) => <Meter share={row.bytes / largest} colour={row.level === 0 ? "var(--teal)" : "var(--blue)"} />,
    },
    { title: "Records", kind: "number", cell: (row) => exact(row.records) },
    { title: "Size", kind: "number", cell: (row) => bytes(row.bytes) },
  ];
  return (
    <Card
      title="Levels"
      aside={`${plural(storage.spills, "spill")} and ${plural(storage.commits, "commit")} since boot`}
    >
      <Table columns={columns} rows={storage.levels} id={(row) => row.level} empty="" />
    </Card>
  );
}

function Device({ device }: Pick<Storage, "device">) {
  const faults: [string, number][] = [
    ["Read errors", device.read_errors],
    ["Write errors", device.write_errors],
    ["Bad checksums", device.checksum_errors],
    ["Resets", device.resets],
  ];
  const healthy = faults.every(([, amount]) => amount === 0);
  const verdict = <span class={healthy ? "badge good" : "badge bad"}>{healthy ? "No errors" : "Errors seen"}</span>;
  return (
    <Card title="Device, since boot" aside={verdict}>
      <Facts
        facts={[
          ["Driver", device.driver],
          ["Serial number", device.serial],
          ["Read", bytes(device.read_bytes)],
          ["Written", bytes(device.written_bytes)],
          ["Flushes", exact(device.flushes)],
          ["Deepest queue", exact(device.queue_depth_peak)],
          ...faults.map(([name, amount]): [string, string] => [name, exact(amount)]),
        ]}
      />
    </Card>
  );
}

export function StorageView({ stats }: ViewProps) {
  const { data: storage, error, reload } = useResource<Storage>("/api/storage", 2000);
  return (
    <>
      <Heading title="Storage" lead="How the volume is used, and how its device is faring." />
      <LoadProblem error={error} />
      {storage && (
        <>
          <div class="tiles">
            {stats.data && <VolumeTile stats={stats.data} />}
            <Tile title="Log" value={bytes(storage.log_bytes)}>
              <p class="label">
                of {bytes(storage.used_bytes)} in use on the {bytes(storage.volume_bytes)} device
              </p>
            </Tile>
            <Tile title="Garbage" value={bytes(storage.garbage_bytes)}>
              <p class="label">{plural(storage.collected_segments, "segment")} collected</p>
            </Tile>
            <Tile
              title="Write amplification"
              value={storage.write_amplification === null ? "–" : `${storage.write_amplification.toFixed(1)}×`}
            >
              <p class="label">device bytes for each byte stored</p>
            </Tile>
          </div>
          <div class="columns">
            <div class="stack">
              <Levels storage={storage} />
              <Snapshots snapshots={storage.snapshots} changed={reload} />
              <Copies />
            </div>
            <div class="stack">
              <Damage damage={storage.damage} changed={reload} />
              <Device device={storage.device} />
            </div>
          </div>
        </>
      )}
    </>
  );
}
