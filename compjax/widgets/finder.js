// The finder's front end. Python holds the marks: this draws them, and sends what the user does.
// A box is [top, left, height, width], in pixels from the picture's corner.

const COLORS = ["#ff7a3d", "#2ee66b", "#ffd400", "#4d9bff", "#d65cff", "#00dcd0", "#ff9ec4"];
const LEAST_DRAG = 6; // In pixels of the screen, each way. A drag that is less is a click.
const MOST_ZOOM = 64;

const LAYOUT = `
  <div class="bar">
    <span class="pages">
      <button name="previous" title="Previous picture ( , )">‹</button>
      <button name="next" title="Next picture ( . )">›</button>
    </span>
    <span class="name"></span>
    <button name="undo" title="Take back the last mark (Z)">Undo</button>
    <button name="doubt" title="Go to the most doubtful object (D)">Most doubtful</button>
    <button name="out" title="Zoom out (-)">−</button>
    <button name="in" title="Zoom in (+)">+</button>
    <button name="whole" title="Show the whole picture (0)">Fit</button>
  </div>
  <div class="stage">
    <svg tabindex="0" role="application" aria-label="The picture, with its objects">
      <image class="whole" preserveAspectRatio="none"/>
      <image class="detail" preserveAspectRatio="none"/>
      <g class="marks"></g><g class="objects"></g><g class="pointer"></g>
    </svg>
    <span class="working" role="status"></span>
    <span class="question"><span></span>
      <button name="yes">Yes (Y)</button><button name="no">No (N)</button>
    </span>
  </div>
  <div class="bar">
    <b class="count" role="status"></b>
    <span class="notice" role="alert"></span><button name="replace">Replace it</button>
  </div>
  <div class="bar">
    <label>Class <input name="label" size="9" placeholder="object"></label>
    <span class="classes"></span>
    <button name="refit" title="Fit afresh to all the marks, which takes longer">Learn again</button>
    <input name="path" size="10" value="marks.csv" aria-label="The file for the marks">
    <button name="save">Save</button>
  </div>
  <div class="hint">Drag a box round an object. Click a wrong one to reject it, or a mark to remove
    it. Scroll zooms; Shift-drag and the arrows pan; H hides the outlines.</div>`;

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const placed = ([y, x, height, width]) => ({ x, y, width, height });
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

function showPng(image, png, box) {
  URL.revokeObjectURL(image.getAttribute("href"));
  const href = png ? URL.createObjectURL(new Blob([png], { type: "image/png" })) : "data:,";
  for (const [name, value] of Object.entries({ href, ...placed(png ? box : [0, 0, 0, 0]) })) {
    image.setAttribute(name, value);
  }
}

// What part of the picture is in view. `onMove` gets the box that shows.
class Camera {
  constructor(svg, onMove) {
    Object.assign(this, { svg, onMove, size: [1, 1], center: [0.5, 0.5], zoom: 1 });
  }

  at({ clientX, clientY }) {
    const point = new DOMPoint(clientX, clientY).matrixTransform(this.svg.getScreenCTM().inverse());
    return [point.y, point.x];
  }

  move(center, zoom = this.zoom) {
    this.zoom = clamp(zoom, 1, MOST_ZOOM);
    const sides = this.size.map((side) => side / this.zoom);
    this.center = center.map((x, i) => clamp(x, sides[i] / 2, this.size[i] - sides[i] / 2));
    const [top, left] = this.center.map((x, i) => x - sides[i] / 2);
    this.svg.setAttribute("viewBox", [left, top, sides[1], sides[0]].join(" "));
    this.onMove([top, left, ...sides]);
  }

  pan(steps) {
    this.move(this.center.map((x, i) => x + (steps[i] * this.size[i]) / this.zoom / 5));
  }

  zoomBy(factor, about = this.center) {
    const zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    this.move(about.map((x, i) => x + ((this.center[i] - x) * this.zoom) / zoom), zoom);
  }

  frame([top, left, height, width]) {
    const zoom = Math.min(this.size[0] / height, this.size[1] / width) / 6;
    this.move([top + height / 2, left + width / 2], zoom);
  }
}

function render({ model, el }) {
  const root = Object.assign(document.createElement("div"), { className: "compjax-finder" });
  root.innerHTML = LAYOUT;
  // Or JupyterLab would take D, Y and Z for commands on the cell, and open its menu on a pan.
  root.dataset.lmSuppressShortcuts = root.dataset.jpSuppressContextMenu = "true";
  el.append(root);
  const $ = (selector) => root.querySelector(selector);
  const named = (name) => $(`[name=${name}]`);
  const svg = $("svg");

  const picture = () => model.get("_picture");
  const current = (name) => (model.get(name).picture === picture().index ? model.get(name) : {});
  const send = (action, fields) => model.send({ do: action, picture: picture().index, ...fields });
  const classes = () => model.get("_marked").classes ?? [];
  const colorOf = (label) => COLORS[Math.max(classes().indexOf(label), 0) % COLORS.length];

  let drag = null, doubt = null, passed = new Set(), detailTimer, shownPng, savedPath;
  const camera = new Camera(svg, (box) => {
    clearTimeout(detailTimer);
    if (!picture().isShrunk || camera.zoom === 1) return showPng($(".detail"));
    detailTimer = setTimeout(() => send("look", { box }), 150);
  });

  // Drawing. A user's text goes in only as `textContent`.

  function drawPicture() {
    const { index = 0, count = 1, name = "", box, png } = picture();
    $(".name").textContent = count > 1 ? `${index + 1} of ${count}: ${name}` : name;
    $(".pages").hidden = count < 2;
    if (png === shownPng) return;
    showPng($(".whole"), (shownPng = png), box);
    camera.size = box?.slice(2) ?? [3, 4];
    svg.style.aspectRatio = `${camera.size[1]} / ${camera.size[0]}`;
    camera.move([0, 0], 1);
    passed.clear();
    ask(null);
    drawMarks();
  }

  function clickable(element, text, action) {
    element.append(Object.assign(shape("title", {}), { textContent: text }));
    element.act = action;
    return element;
  }

  function drawMarks() {
    const { canUndo, isSaved, path } = model.get("_marked");
    $(".marks").replaceChildren();
    for (const [box, label] of current("_marked").marks ?? []) {
      const rect = shape("rect", { class: label === null ? "unlike" : "like", ...placed(box) });
      const text = `${label ?? "Rejected"}. Click to remove this mark`;
      $(".marks").append(clickable(rect, text, () => send("unmark", { box })));
    }
    named("undo").disabled = !canUndo;
    named("refit").disabled = !classes().length;
    named("save").textContent = isSaved && path ? "Saved" : "Save";
    if (path && path !== savedPath) named("path").value = savedPath = path;
    if (!named("label").value && !named("label").matches(":focus")) {
      named("label").value = classes().at(-1) ?? "";
    }
    drawFound();
  }

  function drawFound() {
    const { objects = [], doubtful = [], counts = [], interval, model: summary } = current("_found");
    $(".objects").replaceChildren();
    for (const { box, label, probability, outline, marked } of objects) {
      const path = shape("path", { d: outline, stroke: colorOf(label), class: marked ? "own" : "" });
      const text = `${label}, probability ${probability.toFixed(2)}. Click to reject it`;
      $(".objects").append(clickable(path, text, () => mark(box, null)));
    }
    const total = `${objects.length.toLocaleString("en")} object${objects.length === 1 ? "" : "s"}`;
    const [low, high] = interval ?? [];
    const isSure = low === objects.length && high === low;
    const range = isSure ? "" : ` (probably ${low === high ? low : `${low} to ${high}`})`;
    $(".count").textContent = interval ? total + range : classes().length ? "" : "Box an object";
    $(".count").title = summary ?? "";
    named("doubt").disabled = !doubtful.length;
    $(".classes").replaceChildren(...classes().map((x, i) => chip(x, i, new Map(counts).get(x))));
  }

  function chip(label, index, count) {
    const button = document.createElement("button");
    button.textContent = count === undefined ? label : `${label}: ${count}`;
    button.title = `Mark this class (${index + 1})`;
    button.style.borderLeftColor = colorOf(label);
    button.setAttribute("aria-pressed", label === (named("label").value.trim() || "object"));
    button.onclick = () => choose(label);
    return button;
  }

  function drawStatus() {
    const advice = current("_found").isUnsure ? "No example is found from the others: check well" : "";
    const { text = advice, isError = false, replaceable } = model.get("_notice");
    $(".working").textContent = model.get("_working");
    $(".notice").textContent = text;
    named("replace").hidden = !replaceable;
    $(".notice").classList.toggle("error", isError);
  }

  function drawPointer(box, kind) {
    $(".pointer").replaceChildren(...(box ? [shape("rect", { class: kind, ...placed(box) })] : []));
  }

  // What the user does.

  function mark(box, label) {
    ask(null);
    // It shows at once, though a busy kernel may answer much later.
    $(".marks").append(shape("rect", { class: label === null ? "unlike" : "like", ...placed(box) }));
    send("mark", { box, label });
  }

  function choose(label) {
    if (label === undefined) return;
    named("label").value = label;
    drawFound();
    svg.focus({ preventScroll: true });
  }

  function ask(candidate) {
    doubt = candidate;
    drawPointer(doubt?.box, "doubt");
    $(".question").hidden = !doubt;
    if (!doubt) return;
    $(".question span").textContent = `${doubt.label}? Probability ${doubt.probability.toFixed(2)}`;
    camera.frame(doubt.box);
  }

  function nextDoubt() {
    const doubtful = current("_found").doubtful ?? [];
    if (doubtful.every(({ box }) => passed.has(`${box}`))) passed.clear();
    ask(doubtful.find(({ box }) => !passed.has(`${box}`)) ?? null);
    passed.add(`${doubt?.box}`);
  }

  const actions = {
    previous: () => model.send({ do: "step", by: -1 }),
    next: () => model.send({ do: "step", by: 1 }),
    undo: () => send("undo"),
    doubt: nextDoubt,
    yes: () => doubt && mark(doubt.box, doubt.label),
    no: () => doubt && mark(doubt.box, null),
    in: () => camera.zoomBy(1.5),
    out: () => camera.zoomBy(1 / 1.5),
    whole: () => camera.move([0, 0], 1),
    refit: () => send("refit"),
    save: () => send("save", { path: named("path").value.trim(), overwrite: false }),
    replace: () => send("save", { path: model.get("_notice").replaceable, overwrite: true }),
  };
  const keys = {
    ",": actions.previous, ".": actions.next, z: actions.undo,
    d: actions.doubt, y: actions.yes, n: actions.no, escape: () => ask(null),
    "+": actions.in, "=": actions.in, "-": actions.out, 0: actions.whole,
    h: () => svg.classList.toggle("bare"),
    arrowup: () => camera.pan([-1, 0]), arrowdown: () => camera.pan([1, 0]),
    arrowleft: () => camera.pan([0, -1]), arrowright: () => camera.pan([0, 1]),
  };
  for (let n = 1; n < 10; n++) keys[n] = () => choose(classes()[n - 1]);
  for (const [name, action] of Object.entries(actions)) {
    named(name).onclick = () => (action(), svg.focus({ preventScroll: true }));
  }
  named("label").oninput = drawFound;

  root.onkeydown = (event) => {
    const key = event.key.toLowerCase();
    const isPlain = key === "z" ? !event.shiftKey : !(event.ctrlKey || event.metaKey);
    if (event.target.matches("input")) {
      if (key === "enter") event.target.name === "path" ? actions.save() : svg.focus();
    } else if (Object.hasOwn(keys, key) && isPlain) {
      keys[key]();
      event.preventDefault();
    } else return;
    event.stopPropagation();
  };

  svg.onpointerdown = (event) => {
    const pans = event.shiftKey || event.button > 0;
    drag = { event, start: camera.at(event), pans, box: null, isClick: !pans };
    svg.setPointerCapture(event.pointerId);
    svg.focus({ preventScroll: true });
    event.preventDefault(); // The notebook would take the focus, or select cells.
  };
  svg.onpointermove = (event) => {
    if (!drag) return;
    const { start, pans, event: first } = drag, now = camera.at(event);
    if (pans) return camera.move(camera.center.map((x, i) => x + start[i] - now[i]));
    const moves = [event.clientX - first.clientX, event.clientY - first.clientY].map(Math.abs);
    drag.isClick = Math.max(...moves) < LEAST_DRAG;
    const edges = (pick) => start.map((x, i) => clamp(pick(x, now[i]), 0, camera.size[i]));
    const [near, far] = [edges(Math.min), edges(Math.max)];
    const box = [...near, far[0] - near[0], far[1] - near[1]].map((x) => +x.toFixed(1));
    drawPointer((drag.box = Math.min(...moves) < LEAST_DRAG ? null : box), "like");
  };
  svg.onpointerup = () => {
    if (drag?.box) mark(drag.box, named("label").value.trim());
    else if (drag?.isClick) drag.event.target.act?.();
    drag = null;
  };
  svg.onpointercancel = () => drawPointer((drag = null));
  svg.oncontextmenu = (event) => event.preventDefault();
  svg.onwheel = (event) => {
    // Until the picture has been clicked, the wheel goes on scrolling the notebook.
    if (!svg.matches(":focus") && !event.ctrlKey) return;
    camera.zoomBy(Math.exp(-clamp(event.deltaY, -100, 100) / 300), camera.at(event));
    event.preventDefault();
  };

  model.on("change:_picture", drawPicture);
  model.on("change:_marked", drawMarks);
  model.on("change:_found", () => (drawFound(), drawStatus()));
  model.on("change:_working", drawStatus);
  model.on("change:_notice", () => (drawStatus(), model.get("_notice").isError && drawMarks()));
  model.on("msg:custom", ({ picture: index, box }, [png]) => {
    if (index === picture().index && camera.zoom > 1) showPng($(".detail"), png, box);
  });
  for (const draw of [drawPicture, drawMarks, drawStatus, () => ask(null)]) draw();
  model.send({ do: "step", by: 0 });
  return () => [".whole", ".detail"].forEach((name) => showPng($(name)));
}

export default { render };
