// Draws the Gaussians of a .splat file with WebGL 2, from a camera that orbits them within what the photos cover.
// Each Gaussian is projected to an ellipse as in 3D Gaussian splatting (Kerbl et al. 2023), drawn as one quad, and
// blended from back to front. Cameras look along +z, with x right and y down. Vectors are arrays of three numbers.
//
// The page defines `scene`, in the Gaussians' coordinates, in which the subject is about 1 from the cameras:
//   axes        the first view's right, down and forward axes
//   down        the photos' mean down axis
//   pivot       the point that the camera orbits
//   distance    from the first view to the pivot
//   focal       the first view's focal lengths, as fractions of its width and height
//   covered     unit directions to the pivot, from viewpoints that the photos cover
//   background  red, green and blue, from 0 to 1

const MAX_STRAY_RADIANS = 0.16; // from the nearest covered direction
const MIN_ZOOM = 0.6; // the distance to the pivot, as a multiple of the first
const MAX_ZOOM = 1.25;
const MAX_PAN = 0.15; // along each axis, as a fraction of the first distance
const MAX_POLE_COSINE = 0.999; // looking straight up or down, the right axis would be undefined
const LEVELLING_PER_RADIAN = 4; // how quickly orbiting rolls a tilted first view upright
const ORBIT_RADIANS_PER_WIDTH = 2; // for a drag across the whole canvas
const PAN_PER_WIDTH = 0.5; // likewise, in the scene's units
const WHEEL_PER_ZOOM = 1000; // this much scrolling changes the distance by a factor of e
const RIGHT_BUTTON = 2;
const MAX_PIXEL_RATIO = 2; // finer screens would cost more time than they show

// A .splat record has a float32 mean and three float32 scales, then RGBA bytes, then a wxyz quaternion in bytes.
const RECORD_BYTES = 32;
const RECORD_FLOATS = RECORD_BYTES / 4;
const TEXEL_BYTES = 16; // so each record is two texels of four 32-bit words
const TEXTURE_WIDTH = 4096;
const DEPTH_BUCKETS = 65536;

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const add = (...vectors) => vectors.reduce((a, b) => [a[0] + b[0], a[1] + b[1], a[2] + b[2]]);
const times = (factor, vector) => vector.map(x => factor * x);
const normalised = vector => vector.map(x => x / (Math.hypot(...vector) || 1));
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);

// Runs for each of the four corners of each Gaussian's quad.
const VERTEX_SHADER = `#version 300 es
precision highp float;
const float DILATION = 0.3; // square pixels added to the variance on screen, as in training
const float MAX_SLOPE = 0.65; // in canvas sizes from its middle; further out, the linearised projection is too wrong
const float NEAR = 0.01;
const float CLIPPED = 2.0; // a z outside the clip volume

uniform highp usampler2D records;
uniform mat3 axes; // columns: the camera's right, down and forward axes
uniform vec3 eye;
uniform vec2 canvasSize; // in pixels
uniform float focal; // in pixels
layout(location = 0) in uint index; // of this quad's Gaussian
out vec4 colour; // with the opacity last
out vec2 sigmas; // this corner's offset from the mean, in standard deviations

vec4 bytesOf(uint word) {
  return vec4((uvec4(word) >> uvec4(0, 8, 16, 24)) & 255u);
}

// A vector of the scene in the axes of a Gaussian, whose unit quaternion has the real part w and the vector part q.
vec3 inGaussianAxes(vec3 v, float w, vec3 q) {
  return v + 2.0 * cross(q, cross(q, v) - w * v);
}

void main() {
  ivec2 texel = ivec2(2u * index % ${TEXTURE_WIDTH}u, 2u * index / ${TEXTURE_WIDTH}u);
  uvec4 first = texelFetch(records, texel, 0);
  uvec4 second = texelFetch(records, texel + ivec2(1, 0), 0);
  vec3 mean = (uintBitsToFloat(first.xyz) - eye) * axes; // in camera coordinates
  vec3 scales = uintBitsToFloat(uvec3(first.w, second.xy));
  colour = bytesOf(second.z) / 255.0;
  vec4 wxyz = normalize(bytesOf(second.w) - 128.0);

  // How the pixel's x and y change with a step of one standard deviation along each of the Gaussian's axes.
  vec2 maxSlope = MAX_SLOPE * canvasSize / focal;
  vec2 slope = clamp(mean.xy / mean.z, -maxSlope, maxSlope);
  vec3 dx = inGaussianAxes(axes[0] - slope.x * axes[2], wxyz.x, wxyz.yzw) * scales * focal / mean.z;
  vec3 dy = inGaussianAxes(axes[1] - slope.y * axes[2], wxyz.x, wxyz.yzw) * scales * focal / mean.z;

  // The Cholesky factor of the covariance on screen, which takes standard deviations to pixels.
  float xx = sqrt(dot(dx, dx) + DILATION);
  float xy = dot(dx, dy) / xx;
  float yy = sqrt(max(dot(dy, dy) + DILATION - xy * xy, DILATION));
  mat2 cholesky = mat2(xx, xy, 0, yy);

  // The quad ends where the alpha falls to 1/255.
  vec2 corner = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 2.0 - 1.0;
  sigmas = corner * sqrt(2.0 * log(max(255.0 * colour.a, 1.0)));
  vec2 pixel = mean.xy / mean.z * focal + cholesky * sigmas; // from the middle of the canvas
  gl_Position = vec4(pixel / canvasSize * vec2(2, -2), mean.z < NEAR ? CLIPPED : 0.0, 1);
}`;

const FRAGMENT_SHADER = `#version 300 es
precision highp float;
in vec4 colour;
in vec2 sigmas;
out vec4 premultiplied;

void main() {
  premultiplied = vec4(colour.rgb, 1) * colour.a * exp(-0.5 * dot(sigmas, sigmas));
}`;

/** The page's Gaussians: their number, and their records, padded to whole rows of the texture. */
function readGaussians() {
  const text = atob(document.getElementById("gaussians").textContent);
  const rowBytes = TEXTURE_WIDTH * TEXEL_BYTES;
  const textureHeight = Math.ceil(text.length / rowBytes);
  const bytes = new Uint8Array(textureHeight * rowBytes);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return { count: text.length / RECORD_BYTES, records: bytes.buffer, textureHeight };
}

/** Compiles the shaders, uploads the Gaussians and sets up blending. Returns the program, which is left in use. */
function prepare(gl, { records, textureHeight }) {
  const program = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);

  gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
  const words = new Uint32Array(records);
  gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32UI, TEXTURE_WIDTH, textureHeight, 0, gl.RGBA_INTEGER, gl.UNSIGNED_INT, words);

  // The one attribute is `index`, which advances once for each quad. Every draw fills its buffer anew.
  gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
  gl.enableVertexAttribArray(0);
  gl.vertexAttribIPointer(0, 1, gl.UNSIGNED_INT, 0, 0);
  gl.vertexAttribDivisor(0, 1);

  gl.enable(gl.BLEND);
  gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
  gl.clearColor(...scene.background, 1);
  return program;
}

/** A function from a camera's centre and forward axis to the Gaussians' indices, farthest first: a counting sort. */
function depthSorter({ count, records }) {
  const floats = new Float32Array(records);
  const buckets = new Uint16Array(count);
  const order = new Uint32Array(count);
  return (eye, forward) => {
    const [x, y, z] = forward;
    const eyeDepth = dot(eye, forward);
    const starts = new Uint32Array(DEPTH_BUCKETS + 1);
    for (let i = 0; i < count; i++) {
      const mean = RECORD_FLOATS * i;
      const depth = floats[mean] * x + floats[mean + 1] * y + floats[mean + 2] * z - eyeDepth;
      buckets[i] = (DEPTH_BUCKETS - 1) / (1 + Math.max(depth, 0)); // finest near the camera, and 0 at infinity
      starts[buckets[i] + 1]++;
    }
    for (let bucket = 1; bucket < DEPTH_BUCKETS; bucket++) starts[bucket] += starts[bucket - 1];
    for (let i = 0; i < count; i++) {
      order[starts[buckets[i]]] = i;
      starts[buckets[i]]++;
    }
    return order;
  };
}

/** The unit direction itself, if it is near one that the photos cover, and otherwise the closest that is. */
function keptNearPhotos(direction) {
  const nearest = scene.covered.reduce((a, b) => (dot(a, direction) > dot(b, direction) ? a : b));
  const cosine = dot(nearest, direction);
  if (cosine >= Math.cos(MAX_STRAY_RADIANS)) return direction;
  const sideways = normalised(add(direction, times(-cosine, nearest)));
  return normalised(add(nearest, times(Math.tan(MAX_STRAY_RADIANS), sideways)));
}

/** A camera that looks at the pivot, or at a point that has been panned a little way from it. */
class OrbitCamera {
  constructor() {
    this.reset();
  }

  reset() {
    const [, down, forward] = scene.axes;
    this.forward = forward;
    this.roughDown = down; // it need not be perpendicular to `forward`
    this.distanceFactor = 1;
    this.panned = [0, 0, 0];
  }

  /** The right, down and forward axes. */
  axes() {
    const right = normalised(cross(this.roughDown, this.forward));
    return [right, cross(this.forward, right), this.forward];
  }

  centre() {
    return add(scene.pivot, this.panned, times(-scene.distance * this.distanceFactor, this.forward));
  }

  /** Swings round the pivot, so as to look further right and down by these small angles in radians. */
  orbit(dx, dy) {
    const [right, down] = this.axes();
    const forward = keptNearPhotos(normalised(add(this.forward, times(dx, right), times(dy, down))));
    const roughDown = normalised(add(this.roughDown, times(LEVELLING_PER_RADIAN * Math.hypot(dx, dy), scene.down)));
    if (Math.abs(dot(forward, roughDown)) < MAX_POLE_COSINE) {
      this.forward = forward;
      this.roughDown = roughDown;
    }
  }

  /** Moves so that the scene slides right and down by these distances. */
  pan(dx, dy) {
    const [right, down] = this.axes();
    const limit = MAX_PAN * scene.distance;
    this.panned = add(this.panned, times(-dx, right), times(-dy, down)).map(x => clamp(x, -limit, limit));
  }

  /** Multiplies the distance to the pivot. */
  zoom(factor) {
    this.distanceFactor = clamp(this.distanceFactor * factor, MIN_ZOOM, MAX_ZOOM);
  }
}

/** A function that asks for the camera's view to be drawn at the next animation frame. */
function renderer(canvas, gl, camera) {
  const gaussians = readGaussians();
  const program = prepare(gl, gaussians);
  const farthestFirst = depthSorter(gaussians);
  const uniform = name => gl.getUniformLocation(program, name);
  let isRequested = false;

  function draw() {
    isRequested = false;
    const pixelRatio = Math.min(devicePixelRatio, MAX_PIXEL_RATIO);
    const width = canvas.clientWidth * pixelRatio;
    const height = canvas.clientHeight * pixelRatio;
    canvas.width = width;
    canvas.height = height;
    const [focalPerWidth, focalPerHeight] = scene.focal;
    const focal = Math.max(width * focalPerWidth, height * focalPerHeight); // so that the photo fills the canvas
    const eye = camera.centre();
    gl.viewport(0, 0, width, height);
    gl.uniformMatrix3fv(uniform("axes"), false, camera.axes().flat());
    gl.uniform3fv(uniform("eye"), eye);
    gl.uniform2f(uniform("canvasSize"), width, height);
    gl.uniform1f(uniform("focal"), focal);
    gl.bufferData(gl.ARRAY_BUFFER, farthestFirst(eye, camera.forward), gl.DYNAMIC_DRAW);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.drawArraysInstanced(gl.TRIANGLE_STRIP, 0, 4, gaussians.count);
    canvas.dataset.forward = JSON.stringify(camera.forward); // for the browser tests
  }

  return () => {
    if (!isRequested) requestAnimationFrame(draw);
    isRequested = true;
  };
}

/** One pointer orbits, or pans with shift or the right button. Two fingers pinch and pan. The wheel zooms. */
function addControls(canvas, camera, redraw) {
  const pressed = new Map(); // the latest event of each pointer that is down
  const separation = (a, b) => Math.hypot(a.x - b.x, a.y - b.y) || 1;

  canvas.onpointerdown = event => {
    canvas.setPointerCapture(event.pointerId);
    pressed.set(event.pointerId, event);
  };
  canvas.onpointerup = event => pressed.delete(event.pointerId);
  canvas.onpointercancel = canvas.onpointerup;
  canvas.onpointermove = event => {
    const previous = pressed.get(event.pointerId);
    if (!previous) return;
    pressed.set(event.pointerId, event);
    const otherFinger = [...pressed.values()].find(other => other.pointerId !== event.pointerId);
    const dx = (event.x - previous.x) / canvas.clientWidth;
    const dy = (event.y - previous.y) / canvas.clientWidth;
    if (otherFinger) camera.zoom(separation(previous, otherFinger) / separation(event, otherFinger));
    if (otherFinger || event.shiftKey || event.buttons === RIGHT_BUTTON) {
      camera.pan(PAN_PER_WIDTH * dx, PAN_PER_WIDTH * dy);
    } else {
      camera.orbit(ORBIT_RADIANS_PER_WIDTH * dx, ORBIT_RADIANS_PER_WIDTH * dy);
    }
    redraw();
  };
  canvas.onwheel = event => {
    event.preventDefault();
    camera.zoom(Math.exp(event.deltaY / WHEEL_PER_ZOOM));
    redraw();
  };
  canvas.ondblclick = () => {
    camera.reset();
    redraw();
  };
  canvas.oncontextmenu = event => event.preventDefault();
  window.onresize = redraw;
}

function main() {
  const canvas = document.querySelector("canvas");
  const gl = canvas.getContext("webgl2", { antialias: false, alpha: false });
  if (!gl) {
    document.getElementById("note").textContent = "This page needs WebGL 2.";
    return;
  }
  const camera = new OrbitCamera();
  const redraw = renderer(canvas, gl, camera);
  addControls(canvas, camera, redraw);
  redraw();
}

main();
