import { type ComponentChildren, Fragment } from "preact";
import { useIsPhone } from "../hooks";

export interface Column<T> {
  title: string;
  cell: (row: T) => ComponentChildren;
  /**
   * Space-separated: `number` aligns right, `grow` takes the spare width, and `clip` cuts text that needs more. On a
   * phone a `minor` column goes on a line below its row, and a `wide` one is left out.
   */
  kind?: string;
  hideTitle?: boolean;
}

interface TableProps<T> {
  columns: Column<T>[];
  rows: T[];
  id: (row: T, index: number) => string | number;
  empty: string;
}

export function Table<T>({ columns, rows, id, empty }: TableProps<T>) {
  const isPhone = useIsPhone();
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  const below = columns.filter(({ kind }) => isPhone && kind?.includes("minor"));
  const across = columns.filter((column) => !below.includes(column));
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {across.map(({ title, kind, hideTitle }) => (
              <th key={title} class={kind} scope="col">
                <span class={hideTitle ? "unseen" : undefined}>{title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <Fragment key={id(row, index)}>
              <tr>
                {across.map(({ title, kind, cell }) => (
                  <td key={title} class={kind}>
                    {cell(row)}
                  </td>
                ))}
              </tr>
              {below.length > 0 && (
                <tr class="below">
                  <td colSpan={across.length}>
                    {below.map(({ title, cell }) => (
                      <span key={title}>
                        <small>{title}</small> {cell(row)}{" "}
                      </span>
                    ))}
                  </td>
                </tr>
              )}
            </Fragment>
          ))}
        </tbody>
      </table>
    </div>
  );
}
