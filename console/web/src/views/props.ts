import type { Session, Stats } from "../api";
import type { Resource } from "../hooks";

/** What the shell gives every view. Not every user may see the stats. */
export interface ViewProps {
  session: Session;
  stats: Resource<Stats>;
}
