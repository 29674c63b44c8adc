import { useMemo, useRef, useState } from "preact/hooks";
import { useAction } from "../action";
import { type Cache, type Rule, withQuery } from "../api";
import { useConfirm } from "../components/Confirm";
import { Icon } from "../components/Icon";
import { Bytes, Card, Problem, Swatch } from "../components/Parts";
import { type Column, Table } from "../components/Table";
import { bytes, percent } from "../format";
import { submitting } from "../hooks";
import { ruleColour } from "./MemoryMap";

/** How many answers back the hit rate looks. They come about a second apart. */
const WINDOW_ANSWERS = 10;

/** Gives each rule's recent hit rate, so that a change shows at once and is not lost in the counts since boot. */
function useHitRate(rules: Rule[]): (rule: Rule) => string {
  const answers = useRef<Rule[][]>([]);
  const oldest = useMemo(() => {
    answers.current = [...answers.current.slice(1 - WINDOW_ANSWERS), rules];
    return answers.current.flat();
  }, [rules]);
  return (rule) => {
    const before = oldest.find(({ prefix }) => prefix === rule.prefix) ?? rule;
    const [hits, misses] = [rule.hits - before.hits, rule.misses - before.misses];
    return hits >= 0 && misses >= 0 && hits + misses > 0 ? percent(hits / (hits + misses)) : "idle";
  };
}

export function Rules({ cache, changed }: { cache: Cache; changed: () => void }) {
  const [prefix, setPrefix] = useState("");
  const [priority, setPriority] = useState("10");
  const priorityField = useRef<HTMLInputElement>(null);
  const action = useAction({ failure: "Could not set the rule", done: changed, isForm: true });
  const removal = useAction({ failure: "Could not remove the rule", done: changed });
  const [dialog, ask] = useConfirm();
  const hitRate = useHitRate(cache.rules);

  const save = () => action.run("PUT", "/api/rules", { prefix, priority: Number(priority) }, () => setPrefix(""));
  const edit = (rule: Rule) => {
    setPrefix(rule.prefix);
    setPriority(String(rule.priority));
    priorityField.current?.focus();
  };
  const remove = ({ prefix }: Rule) =>
    ask({
      title: "Remove this rule?",
      text: (
        <>
          Keys that start with <Bytes text={prefix} /> will be cached like any others. No data is lost.
        </>
      ),
      verb: "Remove",
      act: () => removal.run("DELETE", withQuery("/api/rules", { prefix })),
    });
  const columns: Column<Rule>[] = [
    {
      title: "Prefix",
      kind: "grow",
      cell: (rule) => (
        <button class="link named" title="Edit" onClick={() => edit(rule)}>
          <Swatch colour={ruleColour(cache, rule.prefix)} />
          <Bytes text={rule.prefix} />
        </button>
      ),
    },
    { title: "Priority", kind: "number", cell: (rule) => rule.priority },
    { title: "Memory", kind: "number minor", cell: (rule) => bytes(rule.bytes) },
    { title: "Hit rate", kind: "number", cell: hitRate },
    {
      title: "Remove",
      hideTitle: true,
      kind: "actions",
      cell: (rule) => (
        <button class="icon" aria-label={`Remove the rule for ${rule.prefix}`} onClick={() => remove(rule)}>
          <Icon name="remove" />
        </button>
      ),
    },
  ];
  return (
    <Card title="Rules by key prefix">
      <p class="hint">
        0 stays longest and 255 goes first. The longest matching prefix wins. A rule is stored at once.
      </p>
      <Table columns={columns} rows={cache.rules} id={(rule) => rule.prefix} empty="No rules yet." />
      <form class="inline" onSubmit={submitting(save)}>
        <label class="grow">
          Key prefix
          <input
            placeholder="e.g. user:"
            required
            spellcheck={false}
            autocapitalize="off"
            value={prefix}
            onInput={(event) => setPrefix(event.currentTarget.value)}
          />
        </label>
        <label class="short">
          Priority
          <input
            ref={priorityField}
            type="number"
            min="0"
            max="255"
            required
            value={priority}
            onInput={(event) => setPriority(event.currentTarget.value)}
          />
        </label>
        <button class="primary" disabled={action.busy}>
          {cache.rules.some((rule) => rule.prefix === prefix) ? "Update" : "Add rule"}
        </button>
      </form>
      <Problem text={action.refusal} />
      {dialog}
    </Card>
  );
}
