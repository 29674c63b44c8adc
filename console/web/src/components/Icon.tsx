const PATHS = {
  overview: "M3 12h4l3-7 4 14 3-7h4",
  cache: "M7 7h10v10H7zM10 3v4M14 3v4M10 17v4M14 17v4M3 10h4M3 14h4M17 10h4M17 14h4",
  storage: "M12 3l9 5-9 5-9-5zM3 12l9 5 9-5M3 16l9 5 9-5",
  cluster: "M10 3h4v4h-4zM3 17h4v4H3zM17 17h4v4h-4zM11 7L6 17M13 7l5 10M7 19h10",
  keys: "M3 15.5a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0M11 12l9-9M17 6l3 3M14 9l2 2",
  clients: "M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4",
  logs: "M4 6h16M4 12h16M4 18h10",
  settings: "M4 7h8M16 7h4M4 17h4M12 17h8M12 7a2 2 0 1 0 4 0a2 2 0 1 0-4 0M8 17a2 2 0 1 0 4 0a2 2 0 1 0-4 0",
  light: "M8 12a4 4 0 1 0 8 0a4 4 0 1 0-8 0M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1 1M18 18l1 1M5 19l1-1M18 6l1-1",
  dark: "M20 14a8 8 0 1 1-10-10a7 7 0 0 0 10 10z",
  logout: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  good: "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M8 12l3 3 5-6",
  notice: "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M12 11v5M12 8v0",
  warning: "M12 4l9 16H3zM12 10v4M12 17v0",
  critical: "M8 3h8l5 5v8l-5 5H8l-5-5V8zM12 8v5M12 16v0",
  remove: "M6 6l12 12M18 6L6 18",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="glyph" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
