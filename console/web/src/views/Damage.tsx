import { useState } from "preact/hooks";
import { useAction } from "../action";
import type { Storage } from "../api";
import { useConfirm } from "../components/Confirm";
import { Card, Facts } from "../components/Parts";
import { date, exact, plural } from "../format";

function scrubState({ scrub_percent, scrubbed }: Storage["damage"]) {
  if (scrub_percent !== null) return `${scrub_percent}% done`;
  return scrubbed === null ? "None since boot" : date(scrubbed);
}

export function Damage({ damage, changed }: Pick<Storage, "damage"> & { changed: () => void }) {
  const [givenUp, setGivenUp] = useState<string[]>();
  const scrubbing = useAction({ failure: "Could not start the scrub", done: changed });
  const repairing = useAction({ failure: "Could not repair the volume", done: changed });
  const isBusy = scrubbing.busy || repairing.busy;
  const [dialog, ask] = useConfirm();
  const repair = () =>
    ask({
      title: "Repair the volume?",
      text: "Whatever is damaged is given up for good. Commands on data wait until the whole volume has been read.",
      verb: "Repair",
      act: () => repairing.run("POST", "/api/repair", {}, (reply) => setGivenUp((reply as { lines: string[] }).lines)),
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
        <button disabled={isBusy} onClick={() => scrubbing.run("POST", "/api/scrub", {})}>
          Scrub now
        </button>
        <button disabled={isBusy || damage.blocks === 0} onClick={repair}>
          Repair
        </button>
      </div>
      {givenUp && (
        <pre role="status" class="given-up">
          {givenUp.length === 0 ? "Repaired. No data was given up." : ["Given up:", ...givenUp].join("\n")}
        </pre>
      )}
      {dialog}
    </Card>
  );
}
