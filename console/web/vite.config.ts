import { defineConfig } from "vite";

export default defineConfig({
  build: {
    target: "es2022",
    modulePreload: false,
    // The content security policy allows no data: URLs.
    assetsInlineLimit: 0,
    // console/api embeds the files by these names.
    rollupOptions: { output: { entryFileNames: "app.js", assetFileNames: "app[extname]" } },
  },
  // `npx vite` serves the page with live reloading, against a running `pavo run`.
  server: { proxy: { "/api": { target: "http://127.0.0.1:8080", changeOrigin: false } } },
});
