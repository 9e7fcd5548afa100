"""Where pystencils' modules lead in kernroof, and what to use for the names that it lacks."""

import difflib
from collections.abc import Iterable

# Each of kernroof's modules, with "" for the top, and pystencils' other paths to its names.
_PATHS = {
    "": """assignment bit_masks codegen codegen.config codegen.driver codegen.errors codegen.kernel
        codegen.target config data_types defaults display_utils enums inspection integer_functions
        kernel_decorator kernelcreation spatial_coordinates sympyextensions.bit_masks
        sympyextensions.integer_functions sympyextensions.reduction sympyextensions.typed_sympy
        types typing""",
    "datahandling": "datahandling.datahandling_interface datahandling.serial_datahandling",
    "fd": "fd.derivative fd.finitedifferences fd.finitevolumes fd.spatial",
    "grids": "grids.patch grids.patch_data grids.staggered_field grids.tensor_field",
    "simp": """simp.assignment_collection simp.simplifications simp.simplificationstrategy
        simp.subexpression_insertion""",
    "sympyextensions": "sympyextensions.astnodes sympyextensions.math",
}
ALIASES = {path: target for target, paths in _PATHS.items() for path in paths.split()}

# Each remedy, and the names that it is for. A module's remedy also holds for the names in it.
_NAMES = {
    "Use fd.FVM1stOrder, or write the flux form fd.Diff(k * fd.Diff(f, 0), 0), which is "
    "discretized at the faces.": """
        discretize_staggered discretize_divergence FiniteDifferenceStaggeredStencilDerivation""",
    "Use Staggering.D2Q5, D2Q9, D3Q7 or D3Q27. The array then has the grid's shape, and a first "
    "component that is not used.": """
        Staggering.Edge2D Staggering.Corner2D Staggering.Face3D Staggering.Corner3D""",
    "Compare field.field_type with a member of FieldType.": """
        FieldType.is_buffer FieldType.is_custom FieldType.is_indexed FieldType.is_staggered
        FieldType.is_staggered_flux""",
    "Use fd.discretize_spatial with accuracy= or stencil=, or sympy.finite_diff_weights.": """
        fd fd.derivation FiniteDifferenceStencilDerivation""",
    "Use sympy_cse. kernroof's compiler folds constants and orders sums by itself.": """
        simp simplificationfactory""",
    "Use SymPy's own functions, such as expand, collect, factor and xreplace.": "sympyextensions",
    "Use plain division and sympy.sqrt. kernroof has no approximate arithmetic.": """
        fast_approximation fast_division fast_sqrt fast_inv_sqrt""",
    "Use a field access, or a look-up table.": "pointers mem_acc AddressOf",
    "Use kernroof.__version__, which does not follow pystencils' numbers.": "__version__",
    "Substitute in the expressions before they go into the block.": "EquationsBlock.subs",
    "Print the block, or its all_assignments.": "flow.to_dot",
    "Leave it out. kernroof chooses the blocks, and tune measures others.": """
        CompiledKernel.launch_config""",
    "Use tcast.": "CastFunc cast_func",
    "Use create_kernel, with index_field= for a list of cells.": """
        create_indexed_kernel create_domain_kernel""",
    "Use flow.block, flow.cases, flow.subgraph, flow.tie and flow.operator.": "flow",
    "Use fields() or grids.TensorField for the symbols, and create_data_handling or "
    "grids.PatchData for the arrays.": "grids field",
    "Use plot.scalar_field, or the VTK writers of a data handling.": "PatchData.viz",
    "Use create_kernel(...).compile(). kernroof has one compiler for each device, and CC "
    "chooses the C compiler.": """
        jit no_jit cpu backend backends codegen kernelcreation kernel_wrapper include
        CreateKernelConfig.get_jit""",
    "Call the kernel with arrays that are on the GPU, or use create_data_handling with "
    "default_target=Target.GPU.": "gpu gpucuda",
    "kernroof has no syntax tree to change. Change the assignments, and read the result with "
    "show_code.": """
        astnodes node_collection transformations display_utils inspection Kernel.body
        Kernel.func_prefix Kernel.get_ir_code Kernel.metadata Kernel.required_headers""",
    "It is a method of what compile() returns.": "Kernel.bind Kernel.iterate Kernel.tune",
    "Use kernel.parameters.": "Kernel.fields_accessed Kernel.get_fields Kernel.get_parameters",
    "Use Target.CPU or Target.GPU (CUDA), or name no target to run where the arrays are.": """
        Backend enums opencl Target.OPENCL Target.default_vector_lanes Target.is_automatic""",
    "Use create_type, or name a dtype as text or as a NumPy type.": "types typing data_types",
    "Read or set the option as an attribute, or pass it to create_kernel as a keyword.": """
        config CreateKernelConfig.get_option
        CreateKernelConfig.is_option_set
        CreateKernelConfig.validate_default_dtype CreateKernelConfig.validate_index_field
        CreateKernelConfig.validate_index_type""",
    "Use x_, y_ and z_ for the coordinates, and default_dtype= for the type.": "defaults",
    "Compute positions from x_vector and x_staggered_vector.": """
        Field.index_to_physical Field.physical_to_index Field.physical_coordinates
        Field.physical_coordinates_staggered Field.set_coordinate_origin_to_field_center
        Field.coordinate_origin Field.coordinate_transform""",
    "Compare or hash the field itself.": "Field.hashable_contents",
    "Use access.offsets, and stencil.offset_to_direction_string for a name.": """
        Access.required_ghost_layers Access.nr_of_coordinates Access.offset_name
        Access.indirect_addressing_fields Access.canonical Access.headers Access.reversed""",
    "Use numpy.empty or numpy.zeros. Kernels take arrays of any alignment.": "alignedarray",
    "Compiled code is cached in KERNROOF_CACHE_DIR, which may be deleted at any time. Use "
    "functools.cache for your own functions.": "cache clear_cache",
    "Use benchmark_run, or kernroof.measure.": "TimeLoop.benchmark",
    "Use kernroof.bench, which runs a function over axes of parameters.": "runhelper",
    "Use kernroof.analyze, or the command kernroof model.": "kerncraft_coupling",
    "Use the animations of kernroof.stencils.plot, with jupyter.display_animation.": "jupyter",
    "Use BoundaryHandling, or create_kernel with index_field= and a list from numpy.argwhere.": """
        boundaries BoundaryHandling.BoundaryInfo BoundaryHandling.IndexFieldBlockData""",
    "Use to_gpu, to_cpu and gpu_arrays, or CuPy itself.": "DataHandling.array_handler",
    "Use create_data_handling, with parallel=True for MPI, and its methods iterate and "
    "create_vtk_writer.": "datahandling",
    "Use random.Philox.": "random rng sympyextensions.random",
    "Use plot.scalar_field, or matplotlib itself.": "plot",
    "Use make_slice, and index the array.": "slicing",
    "Use assignment_from_stencil, or the functions of stencil.": "stencils",
    "Use kernel or kernel_config.": "kernel_decorator",
    "Use Assignment or AddAugmentedAssignment, which print with str and sympy.latex.": "assignment",
    "Use Python's standard library, NumPy or SymPy.": "utils",
}
REMEDIES = {name: remedy for remedy, names in _NAMES.items() for name in names.split()}


def explain(path: str, neighbours: Iterable[str]) -> str:
    """Why there is no `path` below kernroof.stencils. `neighbours` are the names beside it."""
    parts = path.split(".")
    enclosing = [".".join(parts[:length]) for length in reversed(range(1, len(parts)))]
    exact = [REMEDIES[key] for key in (path, parts[-1]) if key in REMEDIES]
    similar = difflib.get_close_matches(parts[-1], list(neighbours), n=1, cutoff=0.8)
    hints = exact[:1] or [
        *(f"Did you mean {name!r}?" for name in similar),
        *[REMEDIES[key] for key in enclosing if key in REMEDIES][:1],
    ]
    return " ".join(
        [f"kernroof.stencils has no {path}.", *hints, "See docs/migration/from-pystencils.md."]
    )
