"use strict";
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const ZOOM_STEP = 1.6, MAX_ZOOM = 40, PNG_SCALE = 4;
const PAN_STEP_PX = 60, MAX_CLICK_DISTANCE_PX = 4, MAX_SCALE_BAR_PX = 150;
const getElement = (id) => document.getElementById(id);
const viewer = getElement("viewer"), viewport = getElement("viewport"), image = getElement("image");

// The images that the arrow buttons step through, and the current position in that list.
let imageIndices = [], position = 0;
// For each of `imageIndices`, its value of the measure whose dot was clicked.
let measureCaptions = [];
// The current image's `view` (see `_build_card` in html.py), or null if its file is missing.
let view = null, zoom = 1, breaks = [], breakIndex = -1;

function showImage(newPosition) {
  position = (newPosition + imageIndices.length) % imageIndices.length;
  const dataElement = getElement(`image-${imageIndices[position]}`);
  if (!dataElement && document.readyState === "loading") {
    document.addEventListener("DOMContentLoaded", () => showImage(position), { once: true });
    return;
  }
  const card = JSON.parse(dataElement.textContent);
  view = card.view;
  getElement("name").textContent = card.name;
  getElement("measure").textContent = measureCaptions[position] ?? "";
  getElement("caption").textContent = card.caption;
  getElement("position").textContent = `${position + 1} of ${imageIndices.length}`;
  getElement("paging").hidden = imageIndices.length < 2;
  getElement("note").textContent = view?.note ?? "";
  getElement("preview").href = card.previewUrl;
  getElement("preview").hidden = !(card.previewUrl && view?.note);
  getElement("missing").hidden = Boolean(view);
  image.toggleAttribute("hidden", !view);
  getElement("scale-bar").hidden = !view;
  getElement("overlay").replaceChildren(...(view?.paths ?? []).map(([kind, pathData]) => {
    const path = document.createElementNS(SVG_NAMESPACE, "path");
    path.dataset.kind = kind;
    path.setAttribute("d", pathData);
    return path;
  }));
  breaks = computeBoundingBoxes(new Map(view?.paths).get("break") ?? "");
  breakIndex = -1;
  getElement("marker").setAttribute("r", 0);
  getElement("next-break").textContent = "Next break";
  updateOverlayVisibility();
  if (!viewer.open) {
    viewer.showModal();
    pushViewerState();
  }
  if (view) {
    image.setAttribute("viewBox", `0 0 ${view.width} ${view.height}`);
    image.querySelector("image").setAttribute("href", view.url);
    setZoom(1);
  }
}

// Return the centre and diagonal of each subpath "M x y l dx dy dx dy ...", largest first.
function computeBoundingBoxes(pathData) {
  return pathData.split("M").slice(1).map((subpath) => {
    const offsets = subpath.match(/-?\d+/g).map(Number), xs = [], ys = [];
    for (let index = 0; index < offsets.length; index += 2) {
      xs.push((xs.at(-1) ?? 0) + offsets[index]);
      ys.push((ys.at(-1) ?? 0) + offsets[index + 1]);
    }
    const [left, right, top, bottom] = [xs, ys].flatMap((values) => [Math.min(...values), Math.max(...values)]);
    return { x: (left + right) / 2, y: (top + bottom) / 2, diagonal: Math.hypot(right - left, bottom - top) };
  }).sort((a, b) => b.diagonal - a.diagonal);
}

// Return the scale at which the whole image fits in the viewport.
function computeFitScale() {
  return Math.min(viewport.offsetWidth / view.width, viewport.offsetHeight / view.height);
}

function convertToImagePoint(clientX, clientY) {
  return new DOMPoint(clientX, clientY).matrixTransform(image.getScreenCTM().inverse());
}

// `centre` is in image coordinates, and defaults to the point at the centre of the viewport.
function setZoom(newZoom, centre) {
  if (!view) return;
  const box = viewport.getBoundingClientRect();
  centre ??= convertToImagePoint(box.x + box.width / 2, box.y + box.height / 2);
  zoom = Math.min(Math.max(newZoom, 1), MAX_ZOOM);
  const scale = computeFitScale() * zoom;
  image.style.width = `${Math.floor(view.width * scale)}px`;
  image.style.height = `${Math.floor(view.height * scale)}px`;
  viewport.scrollTo(centre.x * scale - viewport.clientWidth / 2, centre.y * scale - viewport.clientHeight / 2);
  image.classList.toggle("zoomed", zoom > 1);
  updateScaleBar(view.width * scale / view.physicalWidth);
}

// Draw the longest bar of 1, 2 or 5 times a power of ten that fits in MAX_SCALE_BAR_PX.
function updateScaleBar(pixelsPerUnit) {
  const maxLength = MAX_SCALE_BAR_PX / pixelsPerUnit, power = 10 ** Math.floor(Math.log10(maxLength));
  const length = power * ([5, 2].find((step) => step * power <= maxLength) ?? 1);
  getElement("scale-bar").style.width = `${length * pixelsPerUnit}px`;
  getElement("scale-bar").textContent = `${Number(length.toPrecision(1))} ${view.lengthUnit}`;
}

function showNextBreak() {
  if (getElement("next-break").hidden) return;
  breakIndex = (breakIndex + 1) % breaks.length;
  const { x, y, diagonal } = breaks[breakIndex], radius = Math.max(diagonal, 40);
  for (const [name, value] of [["cx", x], ["cy", y], ["r", radius]]) getElement("marker").setAttribute(name, value);
  getElement("next-break").textContent = `Next break (${breakIndex + 1} of ${breaks.length})`;
  setZoom(Math.min(viewport.offsetWidth, viewport.offsetHeight) / (8 * radius) / computeFitScale(), { x, y });
}

// The break marker stays visible without the overlay, so that the stain at a break can be inspected.
function updateOverlayVisibility() {
  const isVisible = getElement("show-overlay").checked;
  getElement("overlay").toggleAttribute("hidden", !isVisible);
  getElement("legend").style.visibility = isVisible ? "" : "hidden";
  getElement("next-break").hidden = !breaks.length || !(isVisible || breakIndex >= 0);
}

function openViewer(element) {
  const gallery = element.closest(".gallery");
  const sources = gallery ? [...gallery.querySelectorAll("[data-images]")] : [element];
  imageIndices = sources.flatMap((source) => source.dataset.images.split(" "));
  measureCaptions = JSON.parse(element.dataset.measures ?? "[]");
  showImage(sources.indexOf(element));
}

async function downloadPlot(figure, format) {
  const svgText = new XMLSerializer().serializeToString(figure.querySelector("svg"));
  let blob = new Blob([svgText], { type: "image/svg+xml" });
  if (format === "png") {
    const plot = new Image();
    plot.src = `data:image/svg+xml,${encodeURIComponent(svgText)}`;
    await plot.decode();
    const canvas = new OffscreenCanvas(plot.width * PNG_SCALE, plot.height * PNG_SCALE);
    canvas.getContext("2d").drawImage(plot, 0, 0, canvas.width, canvas.height);
    blob = await canvas.convertToBlob();
  }
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = `${figure.dataset.name}.${format}`;
  link.click();
}

const clickHandlers = {
  close: () => viewer.close(),
  previous: () => showImage(position - 1),
  next: () => showImage(position + 1),
  "zoom-in": () => setZoom(zoom * ZOOM_STEP),
  "zoom-out": () => setZoom(zoom / ZOOM_STEP),
  "next-break": showNextBreak,
  "show-overlay": updateOverlayVisibility,
};
for (const [id, handler] of Object.entries(clickHandlers)) getElement(id).addEventListener("click", handler);
addEventListener("resize", () => viewer.open && setZoom(zoom));

// The open viewer has a history entry, so that Back closes it instead of leaving the page.
let isBackPending = false;
function pushViewerState() {
  if (!isBackPending && !history.state?.isViewerOpen) history.pushState({ isViewerOpen: true }, "");
}
viewer.addEventListener("close", () => {
  if (viewer.open || isBackPending || !history.state?.isViewerOpen) return;
  isBackPending = true;
  history.back();
});
addEventListener("popstate", () => {
  if (isBackPending) {
    isBackPending = false;
    if (viewer.open) pushViewerState(); // it was reopened before `history.back()` completed
  } else if (!history.state?.isViewerOpen) viewer.close();
  else if (imageIndices.length) showImage(position);
});

// Dragging pans, and a click without movement zooms in. Touch input pans by native scrolling.
let dragStart = null, hasDragged = false;
image.addEventListener("pointerdown", (event) => {
  hasDragged = false;
  if (event.pointerType === "touch" || event.button !== 0) return;
  dragStart = { x: event.clientX, y: event.clientY, left: viewport.scrollLeft, top: viewport.scrollTop };
  image.setPointerCapture(event.pointerId);
});
image.addEventListener("pointermove", (event) => {
  if (!dragStart) return;
  const dx = event.clientX - dragStart.x, dy = event.clientY - dragStart.y;
  hasDragged ||= Math.hypot(dx, dy) > MAX_CLICK_DISTANCE_PX;
  if (hasDragged) viewport.scrollTo(dragStart.left - dx, dragStart.top - dy);
});
image.addEventListener("lostpointercapture", () => { dragStart = null; });
image.addEventListener("dragstart", (event) => event.preventDefault());
image.addEventListener("click", (event) => {
  if (!hasDragged) setZoom(zoom * ZOOM_STEP, convertToImagePoint(event.clientX, event.clientY));
});

const controlIdsByKey = {
  arrowleft: "previous", arrowright: "next", "+": "zoom-in", "=": "zoom-in", "-": "zoom-out",
  b: "next-break", o: "show-overlay",
};
const panDirectionsByKey = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
// The listener is on the document because focus leaves the dialog when a focused button is hidden.
document.addEventListener("keydown", (event) => {
  if (!viewer.open || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase(), controlId = controlIdsByKey[key], direction = panDirectionsByKey[key];
  if (direction && (!controlId || event.shiftKey || imageIndices.length < 2)) {
    viewport.scrollBy(direction[0] * PAN_STEP_PX, direction[1] * PAN_STEP_PX);
  } else if (controlId) getElement(controlId).click();
  else return;
  event.preventDefault();
});

document.addEventListener("click", ({ target }) => {
  if (target.closest("[data-images]")) openViewer(target.closest("[data-images]"));
  if (target.dataset.save) downloadPlot(target.closest("figure"), target.dataset.save);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches(".dot")) openViewer(event.target);
});
document.addEventListener("DOMContentLoaded", () => {
  for (const dot of document.querySelectorAll(".primary-plots .dot")) {
    dot.tabIndex = 0;
    dot.role = "button";
  }
});

let collapsedSections = [];
addEventListener("beforeprint", () => {
  collapsedSections = [...document.querySelectorAll("details:not([open])")];
  for (const section of collapsedSections) section.open = true;
});
addEventListener("afterprint", () => {
  for (const section of collapsedSections) section.open = false;
});
