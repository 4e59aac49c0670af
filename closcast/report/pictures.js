// Which pictures a fabric needs to be legible, how large they are, and what part of them shows.

const LEGIBLE = 0.8; // No picture that has names is drawn at a smaller scale, but by zooming out.

const paneWidth = () => byId("pictures").clientWidth - 26;
const paneHeight = () => Math.max(460, innerHeight - 280 - byId("problems").offsetHeight);

// A `whole` one always fits its pane, since the other is there to be read.
function showPictures(scene) {
  const { fabric, walk, picked, picks, view } = scene;
  const frame = (key, drawing, kind) =>
    html("div", { key, class: classes("scroll", kind) }, drawing.picture());
  const isWide = fabric.width * LEGIBLE > paneWidth();
  const lower = fabric.sections.filter((section) => !section.top);
  const isFolded = isWide && lower.length > 1;
  const isLarge = isWide || fabric.height * LEGIBLE > paneHeight();
  const isBeside = isLarge && !fabric.sections.length && walk.arcs.length > 0;
  if (isFolded) {
    const open =
      fabric.sections.find((section) => section.name === picks.get("pod")) ??
      fabric.sectionOf.get(picked ?? walk.sender) ??
      lower[0];
    const folding = new Folding(scene, open, paneWidth());
    fill("pictures", frame("", folding, "whole"), frame(open.name, new Drawing(scene, open)));
  } else {
    const tree = isBeside && frame(view.row[0], new TreeDrawing(scene));
    fill("pictures", frame("", new Drawing(scene), isBeside && "whole"), tree);
  }
  byId("pictures").className = isBeside ? "beside" : "";
  byId("hint").hidden = !isFolded;
}

function sizePictures(zoom) {
  const all = [...document.querySelectorAll(".scroll svg")];
  const [room, isBeside] = [paneWidth(), byId("pictures").className === "beside"];
  // Beside the whole fabric, a tree takes the width that it needs, within bounds.
  const needed = isBeside && LEGIBLE * all[1].viewBox.baseVal.width + 20;
  const forTree = Math.min(Math.max(needed, 0.5 * room), 0.75 * room);
  all.forEach((picture, at) => {
    const { width, height } = picture.viewBox.baseVal;
    const isWhole = picture.parentNode.classList.contains("whole");
    const widest = isBeside ? [room - forTree, forTree][at] : room;
    const tallest = paneHeight() / (isWhole || isBeside ? 1 : all.length);
    const fit = Math.min(widest / width, tallest / height, all.length > 1 ? 1.1 : 1.5);
    const scale = zoom * (isWhole ? fit : Math.max(LEGIBLE, fit));
    picture.setAttribute("width", Math.floor(width * scale));
    picture.setAttribute("height", Math.floor(height * scale));
  });
}

// Scrolls each picture to the first of these that it has, unless that shows already.
function reveal(...selectors) {
  for (const frame of document.querySelectorAll(".scroll")) {
    const target = selectors.map((selector) => frame.querySelector(selector)).find(Boolean);
    if (!target) continue;
    const [inner, outer] = [target, frame].map((own) => own.getBoundingClientRect());
    if (inner.left < outer.left || inner.right > outer.left + frame.clientWidth)
      frame.scrollLeft += inner.left - outer.left - frame.clientWidth / 2;
    if (inner.top < outer.top || inner.bottom > outer.top + frame.clientHeight)
      frame.scrollTop += inner.top - outer.top - frame.clientHeight / 2;
    target.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}
