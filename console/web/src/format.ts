// Figures, to three significant digits and with their units.

function scaled(value: number, base: number, units: string[]): string {
  let unit = 0;
  while (Math.abs(value) >= 999.5 && unit < units.length - 1) {
    value /= base;
    unit += 1;
  }
  return `${Number(value.toFixed(value >= 99.5 ? 0 : value >= 9.95 ? 1 : 2))}${units[unit] ?? ""}`;
}

export const count = (value: number): string => scaled(value, 1000, ["", "k", "M", "B", "T"]);
export const exact = (value: number): string => value.toLocaleString("en-US");
export const bytes = (value: number): string => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"]);
export const micros = (value: number): string => scaled(value, 1000, [" µs", " ms", " s"]);

/** Rounds down, so that 100% means all. */
export const percent = (share: number): string => `${Math.floor(share * 1000 + 1e-6) / 10}%`;

export function duration(seconds: number): string {
  const whole = Math.floor(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min`;
  if (whole < 86400) return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
  return `${Math.floor(whole / 86400)} d ${Math.floor(whole / 3600) % 24} h`;
}

export const clock = (unix: number): string => new Date(unix * 1000).toLocaleTimeString("en-GB");

export const date = (unix: number): string =>
  new Date(unix * 1000).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

/** The API's causes are clauses, some with Redis's code in front. */
export function sentence(cause: string): string {
  const clause = cause.replace(/^(NOPERM|BUSY) /, "");
  return `${clause.charAt(0).toUpperCase()}${clause.slice(1)}${clause.endsWith(".") ? "" : "."}`;
}

export const plural = (amount: number, noun: string): string => `${exact(amount)} ${noun}${amount === 1 ? "" : "s"}`;
