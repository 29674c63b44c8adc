// The small pieces that every view is made of.

import type { ComponentChildren } from "preact";
import type { ApiError, Warning } from "../api";
import { sentence } from "../format";
import { Icon } from "./Icon";

interface Titled {
  title: string;
  children?: ComponentChildren;
}

export function Heading({ title, lead, children }: Titled & { lead: string }) {
  return (
    <div class="heading">
      <div>
        <h1>{title}</h1>
        <p>{lead}</p>
      </div>
      {children}
    </div>
  );
}

export function Card({ title, aside, children }: Titled & { aside?: ComponentChildren }) {
  return (
    <section class="card" aria-label={title}>
      <div class="card-head">
        <h2>{title}</h2>
        {aside !== undefined && <div class="aside">{aside}</div>}
      </div>
      {children}
    </section>
  );
}

interface NoticeProps extends Titled {
  level: Warning["level"] | "good";
  button?: ComponentChildren;
}

export function Notice({ level, title, children, button }: NoticeProps) {
  return (
    <div class={`notice-bar ${level}`} role={level === "critical" ? "alert" : "status"}>
      <Icon name={level} />
      <p>
        <strong>{title}.</strong> {children}
      </p>
      {button}
    </div>
  );
}

export function Problem({ text }: { text?: string }) {
  return text === undefined ? null : (
    <p class="problem" role="alert">
      {text}
    </p>
  );
}

/** Why a view could not be loaded, unless the whole page already says that the appliance is away. */
export function LoadProblem({ error }: { error?: ApiError }) {
  if (!error || (error.status === 0 && !error.isLate)) return null;
  if (error.status !== 403) return <Problem text={sentence(error.message)} />;
  return (
    <Notice level="notice" title="Your user may not see this">
      {sentence(error.message)}
    </Notice>
  );
}

export function Tile({ title, value, children }: Titled & { value: string }) {
  return (
    <section class="card tile" aria-label={title}>
      <h2>{title}</h2>
      <p class="figure">{value}</p>
      {children}
    </section>
  );
}

export function Meter({ share, colour = "var(--teal)" }: { share: number; colour?: string }) {
  const width = share > 0 ? `max(3px, ${Math.min(share, 1) * 100}%)` : 0;
  return (
    <div class="meter" aria-hidden="true">
      <div style={{ width, background: colour }} />
    </div>
  );
}

export function Swatch({ colour }: { colour: string }) {
  return <i class="swatch" style={{ background: colour }} />;
}

export function Facts({ facts }: { facts: [string, ComponentChildren][] }) {
  return (
    <dl class="facts">
      {facts.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

/** Escaped bytes, with the escapes set apart from the text. */
export function Bytes({ text }: { text: string }) {
  const parts = text.split(/((?:\\x[0-9a-f]{2}|\\[\\nrt])+)/);
  return (
    <code class="bytes">
      {text === "" && <em>(empty)</em>}
      {parts.map((part, index) => (index % 2 === 1 ? <span key={index}>{part}</span> : part))}
    </code>
  );
}
