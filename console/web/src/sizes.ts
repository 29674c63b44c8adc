// Sizes as an operator types them. Unlike the figures of format.ts, they are exact.

const LETTERS = "kmgt";
const UNITS = ["KiB", "MiB", "GiB", "TiB"];

/** In the largest unit that divides it. */
export function writeSize(bytes: number): string {
  const power = UNITS.filter((_, index) => bytes > 0 && bytes % 1024 ** (index + 1) === 0).length;
  return power === 0 ? String(bytes) : `${bytes / 1024 ** power} ${UNITS[power - 1] ?? ""}`;
}

/** As in Redis, a letter alone is a power of 1000, and with `b` or `ib` one of 1024. A space and a fraction are fine. */
export function readSize(text: string): number | undefined {
  const match = /^(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?b)?|b|bytes)?$/.exec(text.trim().toLowerCase());
  if (!match) return undefined;
  const [, amount, letter, binary] = match;
  const power = letter === undefined ? 0 : LETTERS.indexOf(letter) + 1;
  const bytes = Math.round(Number(amount) * (binary === undefined ? 1000 : 1024) ** power);
  return Number.isSafeInteger(bytes) ? bytes : undefined;
}
