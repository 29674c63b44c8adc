import { useAction } from "../action";
import { useConfirm } from "../components/Confirm";
import { Notice } from "../components/Parts";

export function BusyScript({ killed }: { killed: () => void }) {
  const action = useAction({ failure: "Could not kill the script", done: killed });
  const [dialog, ask] = useConfirm();
  const kill = () =>
    ask({
      title: "Kill the busy script?",
      text: "Its client gets an error. A script that has already written cannot be killed.",
      verb: "Kill",
      act: () => action.run("DELETE", "/api/script"),
    });
  const button = (
    <button class="small" disabled={action.busy} onClick={kill}>
      Kill the script
    </button>
  );
  return (
    <>
      <Notice level="critical" title="A script is busy" button={button}>
        It has run for longer than busy-reply-threshold. Clients get BUSY until it ends or is killed.
      </Notice>
      {dialog}
    </>
  );
}
