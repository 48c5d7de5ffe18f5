// Drawing a chunk's frames with their labels, and playing them with its sound.

const SAMPLE_RATE_HZ = 16000;
const PAUSE_SECONDS = 0.4; // between repeats, so that the ear can tell where a chunk starts
let speaker = null;
let stopPlaying = () => {};

function player(media, name) {
  const element = fromTemplate(media.audio_pcm ? "player" : "still");
  const [svg, blank] = [find("svg", element), find(".frame", element)];
  const frames = media.jpegs.map((jpeg, at) => {
    const frame = blank.cloneNode(true);
    const paths = frame.querySelectorAll("path");
    find("image", frame).setAttribute("href", `data:image/jpeg;base64,${jpeg}`);
    paths.forEach((path, line) => path.setAttribute("d", `M${media.lines_px[at][line].join("L")}`));
    paths[3].setAttribute("class", media.gaze_measured[at] ? "gaze" : "unmeasured");
    frame.classList.toggle("shown", at === media.jpegs.length >> 1);
    return frame;
  });
  svg.replaceChildren(...frames);
  element.setAttribute("aria-label", media.audio_pcm ? `Play ${name}` : name);
  if (media.audio_pcm) {
    find("img", element).src = `data:image/png;base64,${media.fbank_png}`;
    element.onclick = () => {
      const isPlaying = element.getAttribute("aria-pressed") === "true";
      stopPlaying();
      if (!isPlaying) play(element, frames, media.audio_pcm);
    };
  }
  return element;
}

function play(button, frames, pcm) {
  speaker ??= new AudioContext();
  const bytes = Uint8Array.from(atob(pcm), (letter) => letter.charCodeAt(0));
  const samples = Float32Array.from(new Int16Array(bytes.buffer), (sample) => sample / 32768);
  const seconds = samples.length / SAMPLE_RATE_HZ;
  const buffer = speaker.createBuffer(1, samples.length + PAUSE_SECONDS * SAMPLE_RATE_HZ, SAMPLE_RATE_HZ);
  buffer.copyToChannel(samples, 0);
  const sound = new AudioBufferSourceNode(speaker, { buffer, loop: true });
  sound.connect(speaker.destination);
  const started = speaker.currentTime + 0.05;
  sound.start(started);

  const show = (index) => frames.forEach((frame, at) => frame.classList.toggle("shown", at === index));
  let request;
  (function follow() {
    // The pictures follow the sound's clock, so that the page adds no lag of its own to what is being judged.
    const heard = Math.max(speaker.currentTime - started - (speaker.outputLatency ?? 0), 0);
    const share = Math.min((heard % buffer.duration) / seconds, 0.999);
    show(Math.floor(share * frames.length));
    find(".fbank i", button).style.left = `${100 * share}%`;
    request = requestAnimationFrame(follow);
  })();

  button.setAttribute("aria-pressed", "true");
  stopPlaying = () => {
    sound.stop();
    cancelAnimationFrame(request);
    show(frames.length >> 1);
    button.setAttribute("aria-pressed", "false");
  };
}
