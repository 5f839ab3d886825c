"""Driving the viewer in Chromium, as a person does: by the pointer, and by what the panel says."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

# Without a GPU, WebGL runs in software.
FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]
LOADED = "globalThis.cornerstone?.cache.getVolumes()[0]?.loadStatus.loaded"
READY = f"globalThis.proxyseg?.views.all.size === 3 && {LOADED}"


@contextmanager
def chromium(path):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


class Viewer:
    """Places are in patient space, and OHIF's own viewports say where on the screen those are."""

    def __init__(self, browser, size=(1000, 760)):
        self.page = browser.new_page(viewport=dict(zip(("width", "height"), size, strict=True)))
        self.page.set_default_timeout(60_000)
        self.errors, self.requests = [], []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("request", lambda request: self.requests.append(request.url))

    def open(self, url):
        self.page.goto(url)
        return self.wait()

    def wait(self):
        self.page.wait_for_function(READY, polling=50)
        return self

    def settle(self):
        self.page.wait_for_function("!proxyseg.session.waiting && proxyseg.session.isSafe", polling=20)

    def press(self, name):
        self.page.locator("#proxyseg-panel").get_by_role("button", name=name, exact=True).dispatch_event(
            "click"
        )
        self.settle()

    def row(self, organ):
        return self.page.locator("#proxyseg-panel [role=option]").filter(
            has=self.page.get_by_title(organ, exact=True)
        )

    def select(self, organ):
        self.row(organ).dispatch_event("click")

    def volume(self, organ):
        text = self.row(organ).text_content().removeprefix(organ)
        return float(text.removesuffix("ml")) if text else 0

    def point_at(self, place, viewport="axial"):
        """Scroll to the place, and give its position on the page."""
        return self.page.evaluate(
            """([place, id]) => {
              const viewport = services.cornerstoneViewportService.getCornerstoneViewport(id);
              const { focalPoint, position, viewPlaneNormal: normal } = viewport.getCamera();
              const ahead = normal.reduce((sum, part, at) => sum + part * (place[at] - focalPoint[at]), 0);
              const moved = (point) => point.map((part, at) => part + ahead * normal[at]);
              viewport.setCamera({ focalPoint: moved(focalPoint), position: moved(position) });
              viewport.render();
              const [x, y] = viewport.worldToCanvas(place);
              const { left, top } = viewport.canvas.getBoundingClientRect();
              return [left + x, top + y];
            }""",
            [list(place), viewport],
        )

    def click(self, place, negative=False, viewport="axial"):
        position = self.point_at(place, viewport)
        if negative:
            self.page.keyboard.down("Shift")
        self.page.mouse.click(*position)
        self.page.keyboard.up("Shift")
        self.settle()

    def stroke(self, start, end):
        self.page.mouse.move(*self.point_at(start))
        self.page.mouse.down()
        self.page.mouse.move(*self.point_at(end))
        self.page.mouse.up()
        self.settle()

    def shown_at(self, place):
        """The intensity that OHIF has there, and whether an organ is painted over it."""
        return self.page.evaluate(
            """async ([place, [x, y]]) => {
              const viewport = services.cornerstoneViewportService.getCornerstoneViewport("axial");
              await new Promise((done) => {
                viewport.element.addEventListener(cornerstone.Enums.Events.IMAGE_RENDERED, done);
                viewport.render();
              });
              const overlay = viewport.element.querySelector(".proxyseg-overlay");
              const { left, top } = overlay.getBoundingClientRect();
              const alpha = overlay.getContext("2d").getImageData(x - left, y - top, 1, 1).data[3];
              return [viewport.getIntensityFromWorld(place), alpha > 0];
            }""",
            [list(place), self.point_at(place)],
        )
