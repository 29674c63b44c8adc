import { useEffect, useRef, useState } from "preact/hooks";
import { type KeyDetail, type KeyPage, type KeySummary, type Stats, withQuery } from "../api";
import { Bytes, Card, type Column, Facts, Heading, LoadProblem, Table } from "../components/Parts";
import { bytes, duration, exact, plural } from "../format";
import { useResource } from "../hooks";

const DATABASES = 16;
const TYPING_PAUSE_MS = 200;

const size = ({ type, length }: KeySummary): string => (type === "string" ? bytes(length) : plural(length, "item"));
const expiry = ({ ttl_ms }: KeySummary): string => (ttl_ms === null ? "never" : `in ${duration(ttl_ms / 1000)}`);

function Value({ detail }: { detail: KeyDetail }) {
  if (detail.type === "string") {
    return (
      <div class="value" tabIndex={0}>
        <Bytes text={detail.rows[0]?.[0] ?? ""} />
      </div>
    );
  }
  const columns = detail.columns.map((title, index): Column<string[]> => ({
    title,
    kind: "text",
    cell: (row) => <Bytes text={row[index] ?? ""} />,
  }));
  return (
    <div class="elements" tabIndex={0}>
      <Table columns={columns} rows={detail.rows} id={(_, index) => index} empty="Nothing to show." />
    </div>
  );
}

function Detail({ db, name }: { db: number; name: string }) {
  const { data, error, reload } = useResource<KeyDetail>(withQuery("/api/key", { db, key: name }), null);
  const panel = useRef<HTMLDivElement>(null);
  // On a phone the panel is below the list.
  useEffect(() => panel.current?.scrollIntoView({ block: "nearest" }), [data, error]);
  const refresh = (
    <button class="small" onClick={reload}>
      Refresh
    </button>
  );
  return (
    <div ref={panel} class="detail">
      <Card title="Selected key" aside={refresh}>
        <p class="key-name">
          <Bytes text={name} />
        </p>
        <LoadProblem error={error} />
        {data && !error && (
          <>
            <Facts
              facts={[
                ["Type", data.type],
                ["Length", size(data)],
                ["Stored size", data.bytes === null ? "–" : bytes(data.bytes)],
                ["Expires", expiry(data)],
              ]}
            />
            <Value detail={data} />
            {data.partial && <p class="hint">Only part of the value is shown.</p>}
          </>
        )}
      </Card>
    </div>
  );
}

function Browser({ db, prefix }: { db: number; prefix: string }) {
  // Where each page after the first begins.
  const [trail, setTrail] = useState<string[]>([]);
  const [selected, setSelected] = useState<string>();
  useEffect(() => setTrail([]), [prefix]);
  const after = trail.at(-1);
  const query = { db, prefix, ...(after !== undefined && { after }) };
  const { data: page, error } = useResource<KeyPage>(withQuery("/api/keys", query), null);
  const columns: Column<KeySummary>[] = [
    {
      title: "Key",
      kind: "grow clip",
      cell: ({ key, cut }) => (
        <button
          class="link"
          disabled={cut}
          title={cut ? "This key is too long to open here" : undefined}
          aria-pressed={key === selected}
          onClick={() => setSelected(key)}
        >
          <Bytes text={key} />
        </button>
      ),
    },
    { title: "Type", cell: ({ type }) => <span class={`badge type-${type}`}>{type}</span> },
    { title: "Length", kind: "number", cell: size },
    { title: "Expires", kind: "number wide", cell: expiry },
  ];
  const next = page?.next ?? null;
  const pager = (
    <div class="buttons">
      <button class="small" disabled={trail.length === 0} onClick={() => setTrail(trail.slice(0, -1))}>
        Previous
      </button>
      <button class="small" disabled={next === null || next === after} onClick={() => setTrail([...trail, next ?? ""])}>
        Next
      </button>
    </div>
  );
  const empty = prefix === "" ? "This database has no keys." : "No key starts with that.";
  return (
    <div class="columns keys">
      <Card title={`Page ${trail.length + 1}`} aside={pager}>
        <LoadProblem error={error} />
        {page && !error && <Table columns={columns} rows={page.keys} id={({ key }) => key} empty={empty} />}
      </Card>
      {selected === undefined ? (
        <p class="placeholder wide">Choose a key to see its value.</p>
      ) : (
        <Detail key={selected} db={db} name={selected} />
      )}
    </div>
  );
}

export function KeysView({ stats }: { stats: Stats }) {
  const [db, setDb] = useState(0);
  const [typed, setTyped] = useState("");
  const [prefix, setPrefix] = useState("");
  useEffect(() => {
    const timer = setTimeout(() => setPrefix(typed), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  const keysIn = (index: number) => Number(/keys=(\d+)/.exec(String(stats.info[`db${index}`]))?.[1] ?? 0);
  return (
    <>
      <Heading title="Keys" lead="Browse in byte order. Write any byte as \xNN." />
      <div class="inline search">
        <label>
          Database
          <select value={db} onInput={(event) => setDb(Number(event.currentTarget.value))}>
            {Array.from({ length: DATABASES }, (_, index) => (
              <option key={index} value={index}>
                {keysIn(index) > 0 ? `${index} (${exact(keysIn(index))})` : index}
              </option>
            ))}
          </select>
        </label>
        <label class="grow">
          Key prefix
          <input
            type="search"
            placeholder="All keys"
            spellcheck={false}
            autocapitalize="off"
            value={typed}
            onInput={(event) => setTyped(event.currentTarget.value)}
          />
        </label>
      </div>
      <Browser key={db} db={db} prefix={prefix} />
    </>
  );
}
