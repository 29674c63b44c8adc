// Where failures end up: those of drawing a view in its place, and those of actions above the page.

import type { ComponentChildren } from "preact";
import { useErrorBoundary, useState } from "preact/hooks";
import { type Failure, FailureContext } from "../action";
import { sentence } from "../format";
import { Icon } from "./Icon";
import { Notice } from "./Parts";

export function Boundary({ children }: { children: ComponentChildren }) {
  const [error, retry] = useErrorBoundary((error) => console.error(error)) as [unknown, () => void];
  if (error === undefined) return <>{children}</>;
  const button = (
    <button class="small" onClick={retry}>
      Try again
    </button>
  );
  return (
    <Notice level="critical" title="This page has failed" button={button}>
      The others still work. {error instanceof Error && sentence(error.message)}
    </Notice>
  );
}

/** The latest failure stays until it is dismissed, or another action starts. */
export function ActionFailures({ children }: { children: ComponentChildren }) {
  const [failure, setFailure] = useState<Failure>();
  const dismiss = (
    <button class="icon" aria-label="Dismiss" onClick={() => setFailure(undefined)}>
      <Icon name="remove" />
    </button>
  );
  return (
    <FailureContext.Provider value={setFailure}>
      {children}
      {failure && (
        <div class="toast">
          <Notice level="critical" title={failure.title} button={dismiss}>
            {sentence(failure.text)}
          </Notice>
        </div>
      )}
    </FailureContext.Provider>
  );
}
