import { useAction } from "../action";
import type { Replication } from "../api";
import { Card, Facts, LoadProblem, Problem } from "../components/Parts";
import { type Column, Table } from "../components/Table";
import { bytes, duration } from "../format";
import { useResource } from "../hooks";

function Primary({ primary }: { primary: NonNullable<Replication["primary"]> }) {
  const link = {
    up: `Up, last heard ${duration(primary.silent_seconds)} ago`,
    silent: `Silent for ${duration(primary.silent_seconds)}`,
    stuck: "Stuck",
    syncing: `Full sync, ${bytes(primary.synced_bytes)} so far`,
    down: "Down",
  }[primary.state];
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
  { title: "Replica", kind: "grow clip", cell: ({ address }) => <code>{address}</code> },
  { title: "Lag", kind: "number", cell: ({ lag_bytes }) => (lag_bytes === null ? "Full sync" : bytes(lag_bytes)) },
  { title: "Last heard", kind: "number minor", cell: ({ silent_seconds }) => `${duration(silent_seconds)} ago` },
];

/** The browser streams it to a file, and says so if it breaks off. */
function download(): void {
  Object.assign(document.createElement("a"), { href: "/api/backup", download: "pavo.rdb" }).click();
}

export function Copies() {
  const { data, error } = useResource<Replication>("/api/replication", 2000);
  const check = useAction({ failure: "Could not make a backup", done: download });
  const role = data && (
    <span class={data.primary && data.primary.state !== "up" ? "badge bad" : "badge good"}>
      {data.role === "primary" ? "Primary" : "Replica"}
    </span>
  );
  return (
    <Card title="Replication and backup" aside={role}>
      <LoadProblem error={error} />
      {data?.primary && <Primary primary={data.primary} />}
      {data && (
        <Table columns={COLUMNS} rows={data.replicas} id={(_, index) => index} empty="No replica is connected." />
      )}
      <div class="offer">
        <p class="label">All keys as of now, in Redis’s RDB format.</p>
        <button disabled={check.busy} onClick={() => check.run("POST", "/api/backup/check", {})}>
          Download a backup
        </button>
      </div>
    </Card>
  );
}
