// The settings of a view: their values in force, and what has been typed but not applied.

import { useState } from "preact/hooks";
import type { ApiError, Setting } from "./api";
import { useResource } from "./hooks";
import { writeSize } from "./sizes";

export const sizesCache = ({ name }: Setting): boolean => name === "cache-size" || name === "read-ahead";
export const isPriority = ({ name }: Setting): boolean => name.startsWith("priority-");
export const isUnsaved = ({ standing }: Setting): boolean => standing === "unsaved";

/** One of a setting's values, as its field shows it. */
export function readable({ kind }: Setting, value: string): string {
  return kind === "size" && Number.isSafeInteger(Number(value)) ? writeSize(Number(value)) : value;
}

export interface Settings {
  all?: Setting[];
  error?: ApiError;
  reload: () => void;
  /** What a setting's field has, if that is not the value in force. */
  draft: (setting: Setting) => string | undefined;
  /** With `undefined`, the field follows the value in force again. */
  edit: (setting: Setting, text?: string) => void;
}

export function useSettings(): Settings {
  const { data, error, reload } = useResource<{ settings: Setting[] }>("/api/settings", 2000);
  const [drafts, setDrafts] = useState<Record<string, string | undefined>>({});
  const edit: Settings["edit"] = (setting, text) => {
    // A secret's field is always empty, so emptying it is an edit.
    const isInForce = !setting.secret && text === readable(setting, setting.value);
    setDrafts((others) => ({ ...others, [setting.name]: isInForce ? undefined : text }));
  };
  return { all: data?.settings, error, reload, draft: ({ name }) => drafts[name], edit };
}
