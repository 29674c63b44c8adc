import { useState } from "preact/hooks";

export interface Pages {
  /** From 1. */
  number: number;
  /** The API's `after` for this page. */
  after?: string;
  forward: (next: string) => void;
  back: () => void;
}

/** Another `search` starts from the first page. */
export function usePages(search: string): Pages {
  const [state, setState] = useState({ search, trail: [] as string[] });
  if (state.search !== search) setState({ search, trail: [] });
  const trail = state.search === search ? state.trail : [];
  return {
    number: trail.length + 1,
    after: trail.at(-1),
    forward: (next) => setState({ search, trail: [...trail, next] }),
    back: () => setState({ search, trail: trail.slice(0, -1) }),
  };
}

export function Pager({ pages, next }: { pages: Pages; next: string | null }) {
  // Until a page has come, `next` is still that of the one before.
  const hasNext = next !== null && next !== pages.after;
  return (
    <div class="buttons">
      <button class="small" disabled={pages.number === 1} onClick={pages.back}>
        Previous
      </button>
      <button class="small" disabled={!hasNext} onClick={() => pages.forward(next ?? "")}>
        Next
      </button>
    </div>
  );
}
