import { useLayoutEffect, useRef } from "preact/hooks";
import { useAction } from "../action";
import type { LogLine, SlowCommand } from "../api";
import { useConfirm } from "../components/Confirm";
import { Bytes, Card, Heading, LoadProblem } from "../components/Parts";
import { type Column, Table } from "../components/Table";
import { clock, micros } from "../format";
import { useResource } from "../hooks";

/** An argument may have spaces, so each gets a box of its own. */
function Command({ command }: SlowCommand) {
  return <div class="words">{command.flatMap((word, index) => [<Bytes key={index} text={word} />, " "])}</div>;
}

const SLOW_COLUMNS: Column<SlowCommand>[] = [
  { title: "When", kind: "minor", cell: ({ time }) => clock(time) },
  { title: "Took", kind: "number", cell: (entry) => micros(entry.duration_us) },
  { title: "Command", kind: "grow", cell: Command },
  { title: "Client", kind: "minor", cell: ({ client }) => <code>{client}</code> },
];

function SlowLog() {
  const { data, error, reload } = useResource<{ entries: SlowCommand[] }>("/api/slowlog", 3000);
  const action = useAction({ failure: "Could not clear the slow log", done: reload });
  const [dialog, ask] = useConfirm();
  const clear = () =>
    ask({
      title: "Clear the slow log?",
      text: "Its entries cannot be brought back.",
      verb: "Clear",
      act: () => action.run("DELETE", "/api/slowlog"),
    });
  const button = (
    <button class="small" disabled={!data?.entries.length} onClick={clear}>
      Clear
    </button>
  );
  return (
    <Card title="Slow commands" aside={button}>
      <LoadProblem error={error} />
      <div class="elements" tabIndex={0}>
        {data && <Table columns={SLOW_COLUMNS} rows={data.entries} id={({ id }) => id} empty="No command was slow." />}
      </div>
      {dialog}
    </Card>
  );
}

function KernelLog() {
  const { data, error } = useResource<{ lines: LogLine[] }>("/api/log", 3000);
  const box = useRef<HTMLDivElement>(null);
  const newest = data?.lines.at(-1)?.uptime_ms;
  useLayoutEffect(() => box.current?.scrollTo({ top: box.current.scrollHeight }), [newest]);
  return (
    <Card title="Kernel log" aside="Seconds since boot">
      <LoadProblem error={error} />
      <div ref={box} hidden={!data} class="value log" tabIndex={0} role="log">
        {data?.lines.map(({ uptime_ms, text }, index) => (
          <p key={index}>
            <time>{(uptime_ms / 1000).toFixed(3)}</time>
            <span>{text}</span>
          </p>
        ))}
      </div>
    </Card>
  );
}

export function LogsView() {
  return (
    <>
      <Heading title="Logs" lead="Commands that took long, and what the kernel has to say." />
      <SlowLog />
      <KernelLog />
    </>
  );
}
