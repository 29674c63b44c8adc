import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError, request } from "./api";

/** Runs `work` now, and again a while after each run ends, while the tab is visible. */
export function useRepeat(
  work: (isStale: () => boolean) => Promise<void>,
  intervalMs: number | null,
  key: string,
): void {
  const latest = useRef(work);
  latest.current = work;
  useEffect(() => {
    let stale = false;
    let timer: number | undefined;
    const run = async (first: boolean) => {
      if (first || !document.hidden) await latest.current(() => stale);
      if (!stale && intervalMs !== null) timer = window.setTimeout(() => void run(false), intervalMs);
    };
    void run(true);
    return () => {
      stale = true;
      clearTimeout(timer);
    };
  }, [intervalMs, key]);
}

export interface Resource<T> {
  /** The last good answer. It stays while later requests fail. */
  data?: T;
  error?: ApiError;
  reload: () => void;
}

export function useResource<T>(path: string, intervalMs: number | null): Resource<T> {
  const [state, setState] = useState<{ data?: T; error?: ApiError }>({});
  const [generation, setGeneration] = useState(0);
  const load = async (isStale: () => boolean) => {
    try {
      const data = await request<T>("GET", path);
      if (!isStale()) setState({ data });
    } catch (error) {
      if (!isStale()) setState(({ data }) => ({ data, error: error as ApiError }));
    }
  };
  useRepeat(load, intervalMs, `${generation} ${path}`);
  return { ...state, reload: () => setGeneration((last) => last + 1) };
}

export interface Action {
  run: (method: string, path: string, body?: object, after?: (reply: unknown) => void) => void;
  busy: boolean;
  error?: string;
}

/** A request that changes something. `done` runs after each success. */
export function useAction(done: () => void): Action {
  const [state, setState] = useState<{ busy: boolean; error?: string }>({ busy: false });
  const run: Action["run"] = (method, path, body, after) => {
    setState({ busy: true });
    request(method, path, body).then(
      (reply) => {
        setState({ busy: false });
        after?.(reply);
        done();
      },
      (error: unknown) => setState({ busy: false, error: (error as ApiError).message }),
    );
  };
  return { ...state, run };
}

export function useHash(): string {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = () => setHash(location.hash);
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return hash.slice(1);
}

/** A submit handler that keeps the browser on the page. */
export function submitting(act: () => void): (event: Event) => void {
  return (event) => {
    event.preventDefault();
    act();
  };
}
