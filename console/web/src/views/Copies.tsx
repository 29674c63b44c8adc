import type { Replication } from "../api";
import { Card, type Column, Facts, Problem, Table } from "../components/Parts";
import { bytes, duration } from "../format";
import { useResource } from "../hooks";

function Primary({ primary }: { primary: NonNullable<Replication["primary"]> }) {
  const link = {
    up: `Up, last heard ${duration(primary.silent_seconds)} ago`,
    syncing: `Full sync, ${bytes(primary.synced_bytes)} so far`,
    down: "Down",
  }[primary.link];
  return (
    <>
      <Facts
        facts={[
          ["Follows", primary.address],
          ["Link", link],
        ]}
      />
      <Problem text={primary.error ?? undefined} />
    </>
  );
}

const COLUMNS: Column<Replication["replicas"][number]>[] = [
  { title: "Replica", kind: "grow", cell: ({ address }) => <code>{address}</code> },
  { title: "Lag", kind: "number", cell: ({ lag_bytes }) => (lag_bytes === null ? "Full sync" : bytes(lag_bytes)) },
  { title: "Last heard", kind: "number wide", cell: ({ silent_seconds }) => `${duration(silent_seconds)} ago` },
];

export function Copies() {
  const { data } = useResource<Replication>("/api/replication", 2000);
  if (!data) return null;
  const role = <span class="badge good">{data.role === "primary" ? "Primary" : "Replica"}</span>;
  return (
    <Card title="Replication and backup" aside={role}>
      {data.primary && <Primary primary={data.primary} />}
      <Table columns={COLUMNS} rows={data.replicas} id={({ address }) => address} empty="No replica is connected." />
      <p class="label">
        <a href="/api/backup" download>
          Download a backup
        </a>
        : all keys as of now, in Redis’s RDB format.
      </p>
    </Card>
  );
}
