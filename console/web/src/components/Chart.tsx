import { useContext, useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import type { History, SeriesName } from "../api";
import { clock } from "../format";
import { ThemeContext } from "../theme";
import { Swatch } from "./Parts";

export interface ChartSpec {
  title: string;
  /** Each line's colour names a CSS variable. */
  lines: { series: SeriesName; label: string; colour: string }[];
  format: (value: number) => string;
  /** Follows the figures above the chart, but not those on its axis. */
  unit?: string;
  /** The axis reaches at least this far, so that noise on an idle machine stays flat. */
  floor: number;
  /** Ticks fall on powers of two. */
  binary?: boolean;
}

const HEIGHT_PX = 150;

/** A round number that is at least `value`, and whose half is round too. */
function roundUp(value: number, binary = false): number {
  if (binary) return 2 ** Math.ceil(Math.log2(value));
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * ([1, 2, 3, 4, 6, 8].find((step) => step * decade >= value) ?? 10);
}

/** The samples that have no neighbour to draw a line to. */
function loneSamples(plot: uPlot, series: number): number[] | null {
  const values = Array.from(plot.data[series] ?? []);
  const has = (index: number) => typeof values[index] === "number";
  const lone = [...values.keys()].filter((index) => has(index) && !has(index - 1) && !has(index + 1));
  return lone.length > 0 ? lone : null;
}

function options(spec: ChartSpec, host: HTMLElement, hover: (index: number | null) => void): uPlot.Options {
  const style = getComputedStyle(host);
  const colour = (name: string) => style.getPropertyValue(name).trim();
  const axis = { stroke: colour("--muted"), font: `11px ${style.fontFamily}`, ticks: { show: false } };
  const tickLabel = (time: number, step: number) => clock(time).slice(0, step < 60 ? 8 : 5);
  return {
    width: host.clientWidth,
    height: HEIGHT_PX,
    padding: [8, 4, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { size: 6 }, sync: { key: "overview" } },
    scales: {
      y: { range: (_plot, _min, max: number | null) => [0, roundUp(Math.max(max ?? 0, spec.floor), spec.binary)] },
    },
    axes: [
      {
        ...axis,
        size: 26,
        space: 76,
        grid: { show: false },
        values: (_plot, ticks, _axis, _space, step) => ticks.map((time) => tickLabel(time, step)),
      },
      {
        ...axis,
        size: 58,
        gap: 6,
        grid: { stroke: colour("--line"), width: 1 },
        splits: (_plot, _axis, _min, max) => [0, max / 2, max],
        values: (_plot, ticks) => ticks.map((tick) => (tick === 0 ? "0" : spec.format(tick))),
      },
    ],
    series: [
      {},
      ...spec.lines.map((line) => ({
        stroke: colour(line.colour),
        fill: spec.lines.length < 3 ? `${colour(line.colour)}1c` : undefined,
        width: 1.5,
        points: { show: false, filter: loneSamples, size: 6, fill: colour(line.colour) },
      })),
    ],
    hooks: { setCursor: [(plot) => hover(plot.cursor.idx ?? null)] },
  };
}

export function Chart({ spec, history, spanSeconds }: { spec: ChartSpec; history: History; spanSeconds: number }) {
  const host = useRef<HTMLDivElement>(null);
  const [plot, setPlot] = useState<uPlot>();
  const [hovered, setHovered] = useState<number | null>(null);
  const theme = useContext(ThemeContext);

  useEffect(() => {
    const element = host.current;
    if (!element) return;
    const made = new uPlot(options(spec, element, setHovered), [[], ...spec.lines.map(() => [])], element);
    const observer = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height: HEIGHT_PX }));
    observer.observe(element);
    setPlot(made);
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [spec, theme]);

  useEffect(() => {
    const end = history.time.at(-1) ?? Date.now() / 1000;
    plot?.batch(() => {
      plot.setData([history.time, ...spec.lines.map(({ series }) => history[series])]);
      plot.setScale("x", { min: end - spanSeconds, max: end });
    });
  }, [plot, history, spanSeconds]);

  const hoveredTime = hovered === null ? undefined : history.time[hovered];
  const reading = (series: SeriesName) => {
    const value = history[series].at(hovered ?? -1) ?? null;
    return value === null ? "–" : `${spec.format(value)}${spec.unit ?? ""}`;
  };
  return (
    <section class="card chart" aria-label={spec.title}>
      <div class="card-head">
        <h2>{spec.title}</h2>
        {hoveredTime !== undefined && <div class="aside">{clock(hoveredTime)}</div>}
      </div>
      <div class={spec.lines.length > 1 ? "readings several" : "readings"}>
        {spec.lines.map(({ series, label, colour }) => (
          <p key={series}>
            <span class="figure">{reading(series)}</span>
            <span class="label">
              {spec.lines.length > 1 && <Swatch colour={`var(${colour})`} />}
              {label}
            </span>
          </p>
        ))}
      </div>
      <div ref={host} class="plot" aria-hidden="true" />
    </section>
  );
}
