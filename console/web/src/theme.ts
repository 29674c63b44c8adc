import { createContext } from "preact";
import { useEffect, useState } from "preact/hooks";

export type Theme = "light" | "dark";

/** Charts paint on a canvas, so they must hear of a change that CSS applies by itself. */
export const ThemeContext = createContext<Theme>("light");

const STORAGE_KEY = "pavo-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = (): Theme => (prefersDark.matches ? "dark" : "light");

function apply(): Theme {
  const chosen = localStorage.getItem(STORAGE_KEY);
  const theme = chosen === "light" || chosen === "dark" ? chosen : systemTheme();
  document.documentElement.dataset.theme = theme;
  return theme;
}

/** The theme follows the system's, until it is switched away from that. */
export function useTheme(): [Theme, () => void] {
  const [theme, setTheme] = useState(apply);
  useEffect(() => {
    const follow = () => setTheme(apply());
    prefersDark.addEventListener("change", follow);
    return () => prefersDark.removeEventListener("change", follow);
  }, []);
  const toggle = () => {
    const next = theme === "dark" ? "light" : "dark";
    if (next === systemTheme()) localStorage.removeItem(STORAGE_KEY);
    else localStorage.setItem(STORAGE_KEY, next);
    setTheme(apply());
  };
  return [theme, toggle];
}
