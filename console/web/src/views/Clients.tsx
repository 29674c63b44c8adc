import { type Client, withQuery } from "../api";
import { useConfirm } from "../components/Confirm";
import { Bytes, Card, type Column, Heading, LoadProblem, Problem, Table } from "../components/Parts";
import { duration, exact } from "../format";
import { useAction, useResource } from "../hooks";

export function ClientsView() {
  const { data, error, reload } = useResource<{ clients: Client[]; total: number }>("/api/clients", 3000);
  const action = useAction(reload);
  const [dialog, ask] = useConfirm();
  const disconnect = ({ id = "", addr = "" }: Client) =>
    ask({
      title: "Disconnect this client?",
      text: `The connection from ${addr} closes, and replies that it has not yet received are lost.`,
      verb: "Disconnect",
      act: () => action.run("DELETE", withQuery("/api/clients", { id })),
    });
  const columns: Column<Client>[] = [
    { title: "Id", kind: "number wide", cell: ({ id }) => id },
    { title: "Address", cell: ({ addr }) => <code>{addr}</code> },
    { title: "Name", kind: "grow clip", cell: ({ name }) => (name ? <Bytes text={name} /> : "–") },
    { title: "Database", kind: "number wide", cell: ({ db }) => db },
    { title: "Last command", kind: "wide", cell: ({ cmd }) => <code>{cmd === "NULL" ? "–" : cmd}</code> },
    { title: "Age", kind: "number wide", cell: ({ age }) => duration(Number(age)) },
    { title: "Idle", kind: "number wide", cell: ({ idle }) => duration(Number(idle)) },
    {
      title: "Actions",
      hideTitle: true,
      kind: "actions",
      cell: (client) => (
        <button class="small" aria-label={`Disconnect client ${client.id ?? ""}`} onClick={() => disconnect(client)}>
          Disconnect
        </button>
      ),
    },
  ];
  return (
    <>
      <Heading title="Clients" lead="Who is connected to the Redis port." />
      <LoadProblem error={error} />
      {data && (
        <Card
          title={`${exact(data.total)} connected`}
          aside={data.clients.length < data.total ? `The first ${data.clients.length} are shown` : undefined}
        >
          <Problem text={action.error} />
          <Table columns={columns} rows={data.clients} id={({ id }) => id ?? ""} empty="No client is connected." />
        </Card>
      )}
      {dialog}
    </>
  );
}
