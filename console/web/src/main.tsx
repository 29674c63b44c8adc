import { render } from "preact";
import "uplot/dist/uPlot.min.css";
import { App } from "./App";
import "./styles/base.css";
import "./styles/shell.css";
import "./styles/components.css";
import "./styles/views.css";

render(<App />, document.getElementById("root") ?? document.body);
