import { useState } from "preact/hooks";
import { useAction } from "../action";
import { type Client, type ClientPage, withQuery } from "../api";
import { useConfirm } from "../components/Confirm";
import { Bytes, Card, Heading, LoadProblem } from "../components/Parts";
import { Pager, usePages } from "../components/Pager";
import { Search } from "../components/Search";
import { type Column, Table } from "../components/Table";
import { duration, exact } from "../format";
import { useResource, useSettled } from "../hooks";

function title({ total, matching, next }: ClientPage, page: number): string {
  const found = matching < total ? `${exact(matching)} of ` : "";
  return `${found}${exact(total)} connected${page > 1 || next !== null ? `, page ${page}` : ""}`;
}

export function ClientsView() {
  const [typed, setTyped] = useState("");
  const search = useSettled(typed);
  const pages = usePages(search);
  const path = withQuery("/api/clients", { search, after: pages.after });
  const { data, error, reload } = useResource<ClientPage>(path, 3000);
  const action = useAction({ failure: "Could not disconnect the client", done: reload });
  const [dialog, ask] = useConfirm();
  const disconnect = ({ id = "", addr = "" }: Client) =>
    ask({
      title: "Disconnect this client?",
      text: `The connection from ${addr} closes, and replies that it has not yet received are lost.`,
      verb: "Disconnect",
      act: () => action.run("DELETE", withQuery("/api/clients", { id })),
    });
  const columns: Column<Client>[] = [
    { title: "Id", kind: "number minor", cell: ({ id }) => id },
    { title: "Address", cell: ({ addr }) => <code>{addr}</code> },
    { title: "Name", kind: "grow clip", cell: ({ name }) => (name ? <Bytes text={name} /> : "–") },
    { title: "User", kind: "minor", cell: ({ user = "" }) => <Bytes text={user} /> },
    { title: "Database", kind: "number minor", cell: ({ db }) => db },
    { title: "Last command", kind: "minor", cell: ({ cmd }) => <code>{cmd === "NULL" ? "–" : cmd}</code> },
    { title: "Age", kind: "number minor", cell: ({ age }) => duration(Number(age)) },
    { title: "Idle", kind: "number minor", cell: ({ idle }) => duration(Number(idle)) },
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
        <>
          <div class="inline">
            <Search
              label="Find a client"
              placeholder="Id, address, name, user or last command"
              value={typed}
              onInput={setTyped}
            />
          </div>
          <Card title={title(data, pages.number)} aside={<Pager pages={pages} next={data.next} />}>
            <Table
              columns={columns}
              rows={data.clients}
              id={({ id }) => id ?? ""}
              empty={data.total === 0 ? "No client is connected." : "No such client is connected."}
            />
          </Card>
        </>
      )}
      {dialog}
    </>
  );
}
