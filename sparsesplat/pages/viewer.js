// Draws the Gaussians of a .splat file with WebGL 2. Cameras look along +z, with y down.
const LEEWAY = 0.16, ZOOMS = [0.6, 1.25], SLIDE = 0.15; // radians, and shares of the first distance
const TEXELS = 4096, BUCKETS = 65536;

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const plus = (a, k, b) => a.map((x, i) => x + k * b[i]);
const unit = a => a.map(x => x / (Math.hypot(...a) || 1));
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);

const VERTEX = `#version 300 es
precision highp float;
uniform highp usampler2D data;
uniform mat3 axes;
uniform vec3 eye, lens; // lens: width, height and focal length in pixels
layout(location = 0) in uint index;
out vec4 colour;
out vec2 offset;
vec4 bytes(uint word) { return vec4((uvec4(word) >> uvec4(0, 8, 16, 24)) & 255u); }
void main() {
  ivec2 at = ivec2(2u * index % ${TEXELS}u, 2u * index / ${TEXELS}u);
  uvec4 a = texelFetch(data, at, 0), b = texelFetch(data, at + ivec2(1, 0), 0);
  vec3 p = (uintBitsToFloat(a.xyz) - eye) * axes, scale = uintBitsToFloat(uvec3(a.w, b.xy));
  vec4 q = normalize(bytes(b.w) - 128.0);
  vec2 slope = clamp(p.xy / p.z, -0.65 * lens.xy / lens.z, 0.65 * lens.xy / lens.z);
  vec3 u = axes[0] - slope.x * axes[2], v = axes[1] - slope.y * axes[2];
  u = (u + 2.0 * cross(q.yzw, cross(q.yzw, u) - q.x * u)) * scale * lens.z / p.z;
  v = (v + 2.0 * cross(q.yzw, cross(q.yzw, v) - q.x * v)) * scale * lens.z / p.z;
  float xx = sqrt(dot(u, u) + 0.3), xy = dot(u, v) / xx, yy = sqrt(max(dot(v, v) + 0.3 - xy * xy, 0.3));
  colour = bytes(b.z) / 255.0;
  offset = (vec2(gl_VertexID & 1, gl_VertexID >> 1) * 2.0 - 1.0) * sqrt(2.0 * log(max(255.0 * colour.a, 1.0)));
  vec2 pixel = p.xy / p.z * lens.z + mat2(xx, xy, 0, yy) * offset;
  gl_Position = vec4(pixel / lens.xy * vec2(2, -2), p.z < 0.01 ? 2.0 : 0.0, 1);
}`;
const FRAGMENT = `#version 300 es
precision highp float;
in vec4 colour;
in vec2 offset;
out vec4 result;
void main() { result = vec4(colour.rgb, 1) * colour.a * exp(-0.5 * dot(offset, offset)); }`;

function start(canvas, gl) {
  const text = atob(document.getElementById("gaussians").textContent), count = text.length / 32;
  const bytes = new Uint8Array(Math.ceil(2 * count / TEXELS) * TEXELS * 16), floats = new Float32Array(bytes.buffer);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);

  const program = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX], [gl.FRAGMENT_SHADER, FRAGMENT]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
  for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
  gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32UI, TEXELS, bytes.length / TEXELS / 16, 0, gl.RGBA_INTEGER, gl.UNSIGNED_INT,
    new Uint32Array(bytes.buffer));
  gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
  gl.enableVertexAttribArray(0);
  gl.vertexAttribIPointer(0, 1, gl.UNSIGNED_INT, 0, 0);
  gl.vertexAttribDivisor(0, 1);
  gl.enable(gl.BLEND);
  gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
  gl.clearColor(...scene.background, 1);

  const keys = new Uint16Array(count), order = new Uint32Array(count);
  function farthestFirst(eye, [x, y, z]) {
    const starts = new Uint32Array(BUCKETS + 1), own = dot(eye, [x, y, z]);
    for (let i = 0; i < count; i++) {
      const depth = floats[8 * i] * x + floats[8 * i + 1] * y + floats[8 * i + 2] * z - own;
      starts[(keys[i] = (BUCKETS - 1) / (1 + Math.max(depth, 0))) + 1 | 0]++;
    }
    for (let key = 1; key < BUCKETS; key++) starts[key] += starts[key - 1];
    for (let i = 0; i < count; i++) order[starts[keys[i]]++] = i;
    return order;
  }

  let view, waiting = false;
  function axesOf(forward) {
    const right = unit(cross(view.down, forward));
    return [right, cross(forward, right), forward];
  }
  function draw() {
    waiting = false;
    const density = Math.min(devicePixelRatio, 2), where = name => gl.getUniformLocation(program, name);
    const width = canvas.width = canvas.clientWidth * density, height = canvas.height = canvas.clientHeight * density;
    const eye = plus(plus(scene.pivot, 1, view.slide), -scene.distance * view.zoom, view.forward);
    gl.viewport(0, 0, width, height);
    gl.uniformMatrix3fv(where("axes"), false, axesOf(view.forward).flat());
    gl.uniform3fv(where("eye"), eye);
    gl.uniform3f(where("lens"), width, height, Math.max(width * scene.focal[0], height * scene.focal[1]));
    gl.bufferData(gl.ARRAY_BUFFER, farthestFirst(eye, view.forward), gl.DYNAMIC_DRAW);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.drawArraysInstanced(gl.TRIANGLE_STRIP, 0, 4, count);
    canvas.dataset.forward = JSON.stringify(view.forward);
  }
  function change(changes) {
    view = { ...view, ...changes };
    if (!waiting) requestAnimationFrame(draw);
    waiting = true;
  }

  // The view stays within LEEWAY of some direction that the photos cover.
  function turn(dx, dy) {
    const [right, down] = axesOf(view.forward);
    let forward = unit(plus(plus(view.forward, dx, right), dy, down));
    const nearest = scene.covered.reduce((a, b) => dot(a, forward) > dot(b, forward) ? a : b);
    if (dot(nearest, forward) < Math.cos(LEEWAY)) {
      forward = unit(plus(nearest, Math.tan(LEEWAY), unit(plus(forward, -dot(nearest, forward), nearest))));
    }
    const settled = unit(plus(view.down, 4 * Math.hypot(dx, dy), scene.down));
    if (Math.abs(dot(forward, settled)) < 0.999) change({ forward, down: settled });
  }
  function slide(dx, dy) {
    const [right, down] = axesOf(view.forward), most = SLIDE * scene.distance;
    change({ slide: plus(plus(view.slide, -dx, right), -dy, down).map(x => clamp(x, -most, most)) });
  }
  const zoom = factor => change({ zoom: clamp(view.zoom * factor, ...ZOOMS) });
  const home = () => change({ forward: scene.axes[2], down: scene.axes[1], zoom: 1, slide: [0, 0, 0] });

  const pointers = new Map();
  canvas.onpointerdown = event => { canvas.setPointerCapture(event.pointerId); pointers.set(event.pointerId, event); };
  canvas.onpointerup = canvas.onpointercancel = event => pointers.delete(event.pointerId);
  canvas.onpointermove = event => {
    const last = pointers.get(event.pointerId), other = [...pointers.values()].find(p => p.pointerId != event.pointerId);
    if (!last) return;
    const dx = (event.x - last.x) / canvas.clientWidth, dy = (event.y - last.y) / canvas.clientWidth;
    const apart = p => Math.hypot(p.x - other.x, p.y - other.y) || 1;
    pointers.set(event.pointerId, event);
    if (other) zoom(apart(last) / apart(event));
    if (other || event.shiftKey || event.buttons == 2) slide(dx / 2, dy / 2); else turn(2 * dx, 2 * dy);
  };
  canvas.onwheel = event => { event.preventDefault(); zoom(Math.exp(event.deltaY / 1000)); };
  canvas.oncontextmenu = event => event.preventDefault();
  canvas.ondblclick = home;
  onresize = () => change({});
  home();
}

const canvas = document.querySelector("canvas"), gl = canvas.getContext("webgl2", { antialias: false, alpha: false });
if (gl) start(canvas, gl); else document.getElementById("note").textContent = "This page needs WebGL 2.";
