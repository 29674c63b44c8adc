import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

export interface Question {
  title: string;
  text: ComponentChildren;
  /** The label of the button that goes ahead. */
  verb: string;
  act: () => void;
  /** What the operator may have meant instead. */
  instead?: { verb: string; act: () => void };
}

function Confirm({ question, close }: { question: Question; close: () => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const { instead } = question;
  const choosing = (act: () => void) => () => {
    dialog.current?.close();
    act();
  };
  return (
    <dialog ref={dialog} onClose={close} aria-labelledby="question">
      <h2 id="question">{question.title}</h2>
      <p>{question.text}</p>
      <div class="buttons">
        <button onClick={() => dialog.current?.close()}>Cancel</button>
        <button class="danger" onClick={choosing(question.act)}>
          {question.verb}
        </button>
        {instead && (
          <button class="primary" onClick={choosing(instead.act)}>
            {instead.verb}
          </button>
        )}
      </div>
    </dialog>
  );
}

/** Gives the dialog to render, and a function that opens it. The focus starts on Cancel. */
export function useConfirm(): [ComponentChildren, (question: Question) => void] {
  const [question, setQuestion] = useState<Question>();
  return [question && <Confirm question={question} close={() => setQuestion(undefined)} />, setQuestion];
}
