// Builds the page from its data. Users' text only ever becomes text nodes and attribute values.

const data = JSON.parse(document.getElementById("data").textContent);
const chunks = data.chunks;
const videos = chunks.videos.map(([id, source, split]) => ({ id, source, split, rows: [] }));
chunks.video.forEach((video, row) => videos[video].rows.push(row));

const find = (selector, within = document) => within.querySelector(selector);
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const decimal = (value, digits) => (value === null ? "–" : value.toFixed(digits).replace("-", "−"));

// Copies a <template>, and puts each text into the element that has its name as `data-text`.
function fromTemplate(id, texts = {}) {
  const element = document.getElementById(id).content.firstElementChild.cloneNode(true);
  for (const slot of element.querySelectorAll("[data-text]")) slot.textContent = texts[slot.dataset.text];
  return element;
}

// Shows a long list a part at a time, with a button for the next part.
function showList(container, items, draw, step) {
  const more = container.nextElementSibling;
  container.replaceChildren();
  more.onclick = () => {
    const shown = container.childElementCount;
    container.append(...items.slice(shown, shown + step).map(draw));
    more.hidden = shown + step >= items.length;
    more.textContent = `Show more (${count(items.length - shown - step)} left)`;
  };
  more.onclick();
}

// One word for a POSIX shell. A control character is spelt out, since a terminal would act on it when it is pasted.
function shellWord(text) {
  if (/^[\w./-][\w@%+=:,./-]*$/.test(text)) return text;
  const octal = (letter) => `'$'\\${letter.charCodeAt(0).toString(8).padStart(3, "0")}''`;
  return `'${text.replaceAll("'", "'\\''").replace(/[\x00-\x1f\x7f]/g, octal)}'`;
}

async function copy(text, button) {
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // A page that is served without TLS has no clipboard API.
    const field = Object.assign(document.createElement("textarea"), { value: text, readOnly: true });
    button.after(field);
    field.select();
    isCopied = document.execCommand("copy");
    field.remove();
  }
  button.dataset.label ??= button.textContent;
  button.textContent = isCopied ? "Copied" : "Not copied";
  setTimeout(() => (button.textContent = button.dataset.label), 1200);
}

function showCommand(box, command) {
  box.hidden = !command;
  find("code", box).textContent = command;
  find("button", box).onclick = (event) => copy(command, event.target);
}

function chunkTile(row) {
  const [id, video, media] = [chunks.id[row], videos[chunks.video[row]], data.media[row]];
  const texts = { id, source: video.source, split: video.split, start: decimal(chunks.start_seconds[row], 2) };
  for (const name of ["yaw_deg", "pitch_deg"]) texts[name] = decimal(chunks[name][row], 0);
  for (const name of ["confidence", "gaze_confidence", "av_score"]) texts[name] = decimal(chunks[name][row], 2);
  const tile = fromTemplate("tile", texts);
  Object.assign(tile.dataset, { chunk: id, video: video.id });
  if (media) tile.prepend(player(media, `${video.source} at ${texts.start} seconds`));
  find(".source", tile).title = `All chunks of ${video.source}`;
  find(".source", tile).onclick = () => openVideo(video);
  find(".copy", tile).onclick = (event) => copy(id, event.target);
  bindMark(tile, "chunk", id);
  return tile;
}

function startGalleries() {
  const show = () => {
    stopPlaying();
    find("#galleries .gallery").replaceChildren(...data.galleries[find(".tabs :checked").value].map(chunkTile));
  };
  find(".tabs").addEventListener("change", show);
  show();
}

function startSlider() {
  const [slider, all] = [find("#stability input"), chunks.id.length];
  const answer = () => {
    const [limit, kept, takenBack, added] = data.limits[slider.value];
    const isStricter = limit < data.max_pose_std;
    const sentences = [`${limit} keeps ${count(kept)} of ${counted(all, "chunk")}.`];
    if (takenBack) sentences.push(`It takes back up to ${count(takenBack)} that were set aside.`);
    if (added && !isStricter) sentences.push(`A build adds about ${count(added)}.`);
    find("#stability output").value = sentences.join(" ");
    const corpus = shellWord(data.corpus);
    const command = added && !isStricter ? `build INPUTS --out ${corpus}` : `relabel ${corpus}`;
    const isUseful = data.is_editable && (isStricter || takenBack || added);
    // The drift gate would hold back a version that loses many chunks, and here the loss is what is asked for.
    const gate = 1 - kept / all > data.max_lost_share ? " --max-lost-share 1" : "";
    showCommand(find("#stability .command"), isUseful ? `avgaze ${command} --max-pose-std ${limit}${gate}` : "");
  };
  slider.addEventListener("input", answer);
  answer();
}

startMarks();
if (find("#galleries")) startGalleries();
if (find("#find")) startFinder();
if (find("#lost")) startLostClips();
if (find("#stability")) startSlider();
