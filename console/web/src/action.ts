// Requests that change something. However the page is scrolled, a failure is shown in view.

import { createContext } from "preact";
import { useContext, useState } from "preact/hooks";
import { type ApiError, request } from "./api";

export interface Failure {
  title: string;
  text: string;
}

/** Shows a failure above the whole page, or with `undefined` takes it away. */
export const FailureContext = createContext<(failure?: Failure) => void>(() => undefined);

export interface Action {
  run: (method: string, path: string, body?: object, after?: (reply: unknown) => void) => void;
  busy: boolean;
  /** Why the appliance has refused a form. */
  refusal?: string;
}

interface Options {
  /** The title of a failure. */
  failure: string;
  /** Runs after each success. */
  done?: () => void;
  /** The caller shows `refusal`, beside the field that it is about. */
  isForm?: boolean;
}

export function useAction({ failure, done, isForm }: Options): Action {
  const [state, setState] = useState<{ busy: boolean; refusal?: string }>({ busy: false });
  const report = useContext(FailureContext);
  const run: Action["run"] = (method, path, body, after) => {
    setState({ busy: true });
    report(undefined);
    request(method, path, body).then(
      (reply) => {
        setState({ busy: false });
        after?.(reply);
        done?.();
      },
      (error: unknown) => {
        const { status, message } = error as ApiError;
        const isRefusal = isForm === true && status >= 400 && status < 500;
        setState({ busy: false, refusal: isRefusal ? message : undefined });
        if (!isRefusal) report({ title: failure, text: message });
      },
    );
  };
  return { ...state, run };
}
