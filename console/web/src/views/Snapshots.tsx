import { useState } from "preact/hooks";
import { type Action, useAction } from "../action";
import { type Snapshot, withQuery } from "../api";
import { useConfirm } from "../components/Confirm";
import { Bytes, Card, Problem } from "../components/Parts";
import { type Column, Table } from "../components/Table";
import { bytes, date } from "../format";
import { submitting } from "../hooks";

export function Snapshots({ snapshots, changed }: { snapshots: Snapshot[]; changed: () => void }) {
  const [draft, setDraft] = useState("");
  const [outcome, setOutcome] = useState("");
  const taking = useAction({ failure: "Could not take the snapshot", done: changed, isForm: true });
  const rolling = useAction({ failure: "Could not roll back", done: changed });
  const dropping = useAction({ failure: "Could not drop the snapshot", done: changed });
  const isBusy = taking.busy || rolling.busy || dropping.busy;
  const [dialog, ask] = useConfirm();
  const run = (action: Action, done: string, method: string, path: string, body?: object) => {
    setOutcome("");
    action.run(method, path, body, () => {
      setOutcome(done);
      setDraft("");
    });
  };
  const rollBack = ({ name, created }: Snapshot) =>
    ask({
      title: "Roll back every database?",
      text: (
        <>
          All data returns to snapshot <Bytes text={name} />. Every write since {date(created)} is lost.
        </>
      ),
      verb: "Roll back",
      act: () => run(rolling, `Rolled back to ${name}.`, "POST", "/api/snapshots/rollback", { name }),
    });
  const drop = ({ name }: Snapshot) =>
    ask({
      title: "Drop this snapshot?",
      text: (
        <>
          You will no longer be able to read <Bytes text={name} /> or roll back to it.
        </>
      ),
      verb: "Drop",
      act: () => run(dropping, `Dropped ${name}.`, "DELETE", withQuery("/api/snapshots", { name })),
    });
  const columns: Column<Snapshot>[] = [
    { title: "Name", kind: "grow", cell: ({ name }) => <Bytes text={name} /> },
    { title: "Taken", kind: "minor", cell: ({ created }) => date(created) },
    { title: "Holds", kind: "number minor", cell: (snapshot) => bytes(snapshot.held_bytes) },
    {
      title: "Actions",
      hideTitle: true,
      kind: "actions",
      cell: (snapshot) => (
        <>
          <button class="small" aria-label={`Roll back to ${snapshot.name}`} onClick={() => rollBack(snapshot)}>
            Roll back
          </button>
          <button class="small" aria-label={`Drop ${snapshot.name}`} onClick={() => drop(snapshot)}>
            Drop
          </button>
        </>
      ),
    },
  ];
  const create = () => run(taking, `Took ${draft}.`, "POST", "/api/snapshots", { name: draft });
  return (
    <Card title="Snapshots" aside={<span role="status">{isBusy ? "Working…" : outcome}</span>}>
      <Table columns={columns} rows={snapshots} id={({ name }) => name} empty="No snapshots yet." />
      <form class="inline" onSubmit={submitting(create)}>
        <label class="grow">
          Snapshot name
          <input
            placeholder="e.g. nightly"
            required
            spellcheck={false}
            autocapitalize="off"
            value={draft}
            onInput={(event) => setDraft(event.currentTarget.value)}
          />
        </label>
        <button class="primary" disabled={isBusy}>
          Take snapshot
        </button>
      </form>
      <Problem text={taking.refusal} />
      {dialog}
    </Card>
  );
}
