import { useEffect, useRef, useState } from "preact/hooks";
import { type CutKey, type KeyDetail, type KeyPage, type KeySummary, withQuery } from "../api";
import { Bytes, Card, Facts, Heading, LoadProblem } from "../components/Parts";
import { Pager, usePages } from "../components/Pager";
import { Search } from "../components/Search";
import { type Column, Table } from "../components/Table";
import { bytes, duration, exact, plural } from "../format";
import { useResource, useSettled } from "../hooks";
import type { ViewProps } from "./props";

const DATABASES = 16;
const REFRESH_MS = 3000;
/** Measuring a value reads all of it, so a larger one is fetched again only on request. */
const FOLLOWED_MAX_BYTES = 1 << 20;
const CUT_KEY_CHARACTERS = 200;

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
  // A stream has a row for each field, and an entry's id is shown once.
  const repeatsId = (index: number) =>
    detail.type === "stream" && detail.rows[index - 1]?.[0] === detail.rows[index]?.[0];
  const rows = detail.rows.map((row, index) => (repeatsId(index) ? [undefined, ...row.slice(1)] : row));
  const columns = detail.columns.map((title, index): Column<(string | undefined)[]> => ({
    title,
    kind: "text",
    cell: ({ [index]: text }) => text !== undefined && <Bytes text={text} />,
  }));
  return (
    <div class={`elements ${detail.type}`} tabIndex={0}>
      <Table columns={columns} rows={rows} id={(_, index) => index} empty="Nothing to show." />
    </div>
  );
}

function Detail({ db, name }: { db: number; name: string }) {
  const [isFollowed, setIsFollowed] = useState(false);
  const path = withQuery("/api/key", { db, key: name });
  const { data, error, reload } = useResource<KeyDetail>(path, isFollowed ? REFRESH_MS : null);
  const isLarge = data?.type !== "string" && (data?.bytes ?? 0) > FOLLOWED_MAX_BYTES;
  useEffect(() => setIsFollowed(data !== undefined && !isLarge), [data, isLarge]);
  const hasCome = data !== undefined || error !== undefined;
  const panel = useRef<HTMLDivElement>(null);
  // On a phone the panel is below the list.
  useEffect(() => panel.current?.scrollIntoView({ block: "nearest" }), [hasCome]);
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
        {data && !error?.status && (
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
            {isLarge && <p class="hint">A value this large is read again only by Refresh.</p>}
          </>
        )}
      </Card>
    </div>
  );
}

function Browser({ db, prefix, empty }: { db: number; prefix: string; empty: string }) {
  const [selected, setSelected] = useState<string>();
  const pages = usePages(prefix);
  const path = withQuery("/api/keys", { db, prefix, after: pages.after });
  const { data: page, error } = useResource<KeyPage>(path, REFRESH_MS);
  const columns: Column<KeySummary | CutKey>[] = [
    {
      title: "Key",
      kind: "grow clip",
      cell: ({ key, cut }) =>
        cut ? (
          <Bytes text={`${key.slice(0, CUT_KEY_CHARACTERS)}…`} />
        ) : (
          <button class="link" aria-pressed={key === selected} onClick={() => setSelected(key)}>
            <Bytes text={key} />
          </button>
        ),
    },
    {
      title: "Type",
      cell: (row) =>
        row.cut ? (
          <span class="badge" title="A key of 1 KiB or more cannot be opened here">
            long key
          </span>
        ) : (
          <span class={`badge type-${row.type}`}>{row.type}</span>
        ),
    },
    { title: "Length", kind: "number", cell: (row) => (row.cut ? "–" : size(row)) },
    { title: "Expires", kind: "number wide", cell: (row) => (row.cut ? "–" : expiry(row)) },
  ];
  return (
    <div class="columns keys">
      <Card title={`Page ${pages.number}`} aside={<Pager pages={pages} next={page?.next ?? null} />}>
        <LoadProblem error={error} />
        {page && !error?.status && (
          <Table
            columns={columns}
            rows={page.keys}
            id={(_, index) => index}
            empty={page.next === null && pages.number === 1 ? empty : "No such key is among those of this page."}
          />
        )}
      </Card>
      {selected === undefined ? (
        <p class="placeholder wide">Choose a key to see its value.</p>
      ) : (
        <Detail key={selected} db={db} name={selected} />
      )}
    </div>
  );
}

export function KeysView({ session, stats }: ViewProps) {
  const [db, setDb] = useState(0);
  const [typed, setTyped] = useState("");
  const prefix = useSettled(typed);
  const keysIn = (index: number) => Number(/keys=(\d+)/.exec(String(stats.data?.info[`db${index}`]))?.[1] ?? 0);
  const readable = session.user === "default" ? "" : " that your user may read";
  const empty = prefix === "" ? `This database has no keys${readable}.` : `No key${readable} starts with that.`;
  const order = session.in_cluster ? "this node’s keys, by slot" : "in byte order";
  return (
    <>
      <Heading title="Keys" lead={`Browse ${order}. Write any byte as \\xNN.`} />
      <div class="inline search">
        <label>
          Database
          <select value={db} onInput={(event) => setDb(Number(event.currentTarget.value))}>
            {Array.from({ length: session.in_cluster ? 1 : DATABASES }, (_, index) => (
              <option key={index} value={index}>
                {keysIn(index) > 0 ? `${index} (${exact(keysIn(index))})` : index}
              </option>
            ))}
          </select>
        </label>
        <Search label="Key prefix" placeholder="All keys" value={typed} onInput={setTyped} />
      </div>
      <Browser key={db} db={db} prefix={prefix} empty={empty} />
    </>
  );
}
