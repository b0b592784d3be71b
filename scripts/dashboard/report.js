const main = document.querySelector("main");

function draw() {
  for (const element of main.querySelectorAll(".chart")) {
    const { data, layout } = JSON.parse(element.dataset.figure);
    const axis = { gridcolor: "#eef2f7", zeroline: false, automargin: true };
    Plotly.react(element, data, {
      height: 250,
      margin: { l: 10, r: 10, t: 28, b: 10 },
      font: { family: "system-ui, sans-serif", size: 12, color: "#475569" },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      uirevision: "kept",
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      ...layout,
      xaxis: { ...axis, ...layout.xaxis },
      yaxis: { ...axis, ...layout.yaxis },
    }, { responsive: true, displayModeBar: false });
  }
}

// The old charts and open examples move into the new page, so that zoom and scroll position survive.
function replace(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html").body;
  const charts = new Map([...main.querySelectorAll(".chart")].map((old) => [old.dataset.title, old]));
  for (const element of fresh.querySelectorAll(".chart")) {
    const old = charts.get(element.dataset.title);
    if (old) {
      old.dataset.figure = element.dataset.figure;
      element.replaceWith(old);
    }
  }
  const examples = main.querySelectorAll("details");
  fresh.querySelectorAll("details").forEach((example, place) => { example.open = examples[place]?.open ?? example.open; });
  main.replaceChildren(...fresh.childNodes);
  draw();
}

async function follow(shown) {
  try {
    const response = await fetch("body");
    if (!response.ok) throw new Error(await response.text());
    const html = await response.text();
    if (html !== shown) replace(shown = html);
  } catch (error) {
    main.querySelector("dd").textContent = `not up to date: ${error.message}`;
    shown = null;
  }
  setTimeout(follow, 3000, shown);
}

draw();
if ("live" in main.dataset) setTimeout(follow, 3000, null);
