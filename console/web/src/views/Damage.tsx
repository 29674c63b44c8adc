import { useState } from "preact/hooks";
import type { Storage } from "../api";
import { useConfirm } from "../components/Confirm";
import { Card, Facts, Problem } from "../components/Parts";
import { date, exact, plural } from "../format";
import { useAction } from "../hooks";

function scrubState({ scrub_percent, scrubbed }: Storage["damage"]) {
  if (scrub_percent !== null) return `${scrub_percent}% done`;
  return scrubbed === null ? "None since boot" : date(scrubbed);
}

export function Damage({ damage, changed }: Pick<Storage, "damage"> & { changed: () => void }) {
  const [givenUp, setGivenUp] = useState<string[]>();
  const action = useAction(changed);
  const [dialog, ask] = useConfirm();
  const repair = () =>
    ask({
      title: "Repair the volume?",
      text: "Whatever is damaged is given up for good. Commands on data wait until the whole volume has been read.",
      verb: "Repair",
      act: () => action.run("POST", "/api/repair", {}, (reply) => setGivenUp((reply as { lines: string[] }).lines)),
    });
  const verdict =
    damage.blocks === 0 ? (
      <span class="badge good">None known</span>
    ) : (
      <span class="badge bad">{plural(damage.blocks, "block")}</span>
    );
  return (
    <Card title="Damage" aside={verdict}>
      <Facts
        facts={[
          ["Scrub", scrubState(damage)],
          ["Blocks healed from a copy", exact(damage.healed_blocks)],
        ]}
      />
      <div class="buttons">
        <button disabled={action.busy} onClick={() => action.run("POST", "/api/scrub", {})}>
          Scrub now
        </button>
        <button disabled={action.busy || damage.blocks === 0} onClick={repair}>
          Repair
        </button>
      </div>
      {givenUp && (
        <pre role="status" class="given-up">
          {givenUp.length === 0 ? "Repaired. No data was given up." : ["Given up:", ...givenUp].join("\n")}
        </pre>
      )}
      <Problem text={action.error} />
      {dialog}
    </Card>
  );
}
