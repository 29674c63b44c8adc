import { useEffect, useRef, useState } from "preact/hooks";
import { type ApiError, request } from "./api";

const TYPING_PAUSE_MS = 200;
/** Each refusal goes into the ACL log, and rights seldom change. */
const FORBIDDEN_RETRY_MS = 30_000;

/** Runs `work` now, and again a while after each run ends, while the tab is visible. Slow work gets longer pauses. */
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
      const started = performance.now();
      if (first || !document.hidden) await latest.current(() => stale);
      if (stale || intervalMs === null) return;
      const tookSeconds = (performance.now() - started) / 1000;
      timer = window.setTimeout(() => void run(false), intervalMs * Math.max(1, tookSeconds));
    };
    void run(true);
    return () => {
      stale = true;
      clearTimeout(timer);
    };
  }, [intervalMs, key]);
}

export interface Resource<T> {
  /** The last good answer. It stays while later requests fail, unless the user may no longer see it. */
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
    } catch (thrown) {
      const error = thrown as ApiError;
      if (!isStale()) setState(({ data }) => ({ data: error.status === 403 ? undefined : data, error }));
    }
  };
  useRepeat(load, state.error?.status === 403 ? FORBIDDEN_RETRY_MS : intervalMs, `${generation} ${path}`);
  return { ...state, reload: () => setGeneration((last) => last + 1) };
}

/** Follows `typed` once the typing has paused. */
export function useSettled(typed: string): string {
  const [settled, setSettled] = useState(typed);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(typed), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  return settled;
}

/** The style sheets have the same width. */
const phone = matchMedia("(max-width: 760px)");

export function useIsPhone(): boolean {
  const [isPhone, setIsPhone] = useState(phone.matches);
  useEffect(() => {
    const follow = () => setIsPhone(phone.matches);
    follow();
    phone.addEventListener("change", follow);
    return () => phone.removeEventListener("change", follow);
  }, []);
  return isPhone;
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
